package setting

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/whorl-agent/whorl/internal/hclfile"
)

// Sets of characters for [MadeOf].
const (
	LowerAndDigits = "abcdefghijklmnopqrstuvwxyz0123456789"
	Alphanumerics  = LowerAndDigits + "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

// MadeOf reports whether text is not empty and has only the given characters.
func MadeOf(text, characters string) bool { return text != "" && strings.Trim(text, characters) == "" }

// Identifier decodes a name that other systems match, where a space at its end or
// a control character would be an unseen mismatch.
func Identifier(into *string) hclfile.Decoder {
	return hclfile.Parsed(into, func(text string) (string, error) {
		if text = strings.TrimSpace(text); strings.ContainsFunc(text, unicode.IsControl) {
			return "", fmt.Errorf("cannot be %q; remove its control characters", text)
		}
		return text, nil
	})
}

// Path decodes a path, and makes it [Absolute].
func Path(into *string) hclfile.Decoder { return hclfile.Parsed(into, Absolute) }

// Absolute resolves a relative path against the working directory, as Nomad does.
func Absolute(path string) (string, error) { return Resolve(path, os.Getwd) }

// Resolve is [Absolute] for a caller that looks up the working directory once.
func Resolve(path string, workingDir func() (string, error)) (string, error) {
	if path == "" || filepath.IsAbs(path) {
		return path, nil
	}
	if strings.HasPrefix(path, "~/") {
		return "", fmt.Errorf("cannot be %q, since ~ is not expanded; write the full path", path)
	}
	dir, err := workingDir()
	if err != nil {
		return "", fmt.Errorf("is relative, and the working directory is gone (%w); write the full path", err)
	}
	return filepath.Join(dir, path), nil
}

// Separated decodes items joined by a separator, or a list of them, leaving out
// empty and repeated ones.
func Separated[T comparable](into *[]T, separator string, parse func(string) (T, error)) hclfile.Decoder {
	return func(v hclfile.Value) {
		var texts []string
		hclfile.Strings(&texts)(v)
		*into = nil
		seen, parsed := map[T]bool{}, map[string]bool{}
		for text := range strings.SplitSeq(strings.Join(texts, separator), separator) {
			if text = strings.TrimSpace(text); text == "" || parsed[text] {
				continue
			}
			parsed[text] = true
			if item, err := parse(text); err != nil {
				v.Errorf("%s %v", v.Key, err)
			} else if !seen[item] {
				seen[item] = true
				*into = append(*into, item)
			}
		}
	}
}

// Command decodes a program and its arguments. A bare name is left for PATH.
func Command(into *[]string) hclfile.Decoder {
	return func(v hclfile.Value) {
		hclfile.Command(into)(v)
		if argv := *into; len(argv) > 0 && strings.Contains(argv[0], "/") {
			var err error
			if argv[0], err = Absolute(argv[0]); err != nil {
				v.Errorf("%s %v", v.Key, err)
			}
		}
	}
}

// HostPort decodes "host:port".
func HostPort(into *string) hclfile.Decoder {
	return hclfile.Parsed(into, func(text string) (string, error) {
		_, port, splitErr := net.SplitHostPort(text)
		_, portErr := strconv.ParseUint(port, 10, 16)
		if text != "" && (splitErr != nil || portErr != nil || strings.ContainsAny(text, "/ {")) {
			return "", fmt.Errorf(`cannot be %q; write a host and a port, such as "127.0.0.1:4650" or "[::1]:4650"`, text)
		}
		return text, nil
	})
}

// Address decodes a URL with one of the schemes.
func Address(into *string, schemes ...string) hclfile.Decoder {
	return hclfile.Parsed(into, func(text string) (string, error) { return ParseAddress(text, schemes...) })
}

// ParseAddress leaves the URL out of its error, since it may hold a password.
func ParseAddress(text string, schemes ...string) (string, error) {
	u, err := url.Parse(text)
	complete := err == nil && (u.Host != "" || u.Scheme == "unix" && u.Path != "")
	if text != "" && (!complete || !slices.Contains(schemes, u.Scheme)) {
		return "", errors.New("is not a full URL; start it with " + strings.Join(schemes, ":// or ") + "://")
	}
	return text, nil
}

// UnlessZero merges as Nomad does: a later zero, false or empty value does not
// unset an earlier one.
func UnlessZero[T comparable](into *T, decoder func(*T) hclfile.Decoder) hclfile.Decoder {
	return func(v hclfile.Value) {
		var value, zero T
		if decoder(&value)(v); value != zero {
			*into = value
		}
	}
}

// UnitName parses the name of a systemd unit, and adds ".service" as systemctl does.
func UnitName(text string) (string, error) {
	if !MadeOf(text, Alphanumerics+`:_.@\-`) {
		return "", fmt.Errorf(`cannot be %q; write a unit's name, such as "nomad.service"`, text)
	}
	kinds := strings.Fields("service socket target mount timer path scope slice swap device automount")
	if dot := strings.LastIndex(text, "."); dot < 0 || !slices.Contains(kinds, text[dot+1:]) {
		text += ".service"
	}
	if stem := text[:strings.LastIndex(text, ".")]; strings.HasSuffix(stem, "@") {
		return "", fmt.Errorf("cannot be the template %q; name an instance of it after the @", text)
	}
	return text, nil
}
