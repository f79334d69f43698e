package files

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Text turns what editors save into UTF-8 with LF line ends. It drops byte-order marks, and
// decodes UTF-16 that starts with one. Other bytes stay as they are, valid or not.
func Text(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // these decoders refuse no input
	// A tool that adds a mark to a file that has one leaves two.
	text = bytes.TrimLeft(text, "\ufeff")
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
}

// CheckUTF8 names the first line that holds a NUL or is not UTF-8.
func CheckUTF8(text []byte) error {
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return fmt.Errorf("line %d is not UTF-8 text; save it as UTF-8", number)
		}
	}
	return nil
}

// ReadText is [Read], [Text] and [CheckUTF8], for a file that is used whole or not at all.
func ReadText(path string) ([]byte, error) {
	data, err := Read(path)
	if err != nil {
		return nil, err
	}
	text := Text(data)
	if err := CheckUTF8(text); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// ReadSecret returns the one line of a token or password file. Errors never
// quote it.
func ReadSecret(path string) (string, error) {
	data, err := ReadText(path)
	if err != nil {
		return "", err
	}
	data = bytes.TrimSpace(data)
	if len(data) == 0 || bytes.ContainsRune(data, '\n') {
		return "", fmt.Errorf("%s: must hold exactly one line, with the secret and nothing else", path)
	}
	return string(data), nil
}
