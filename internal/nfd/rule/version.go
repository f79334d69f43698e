package rule

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/semver"
)

// A version is a lenient semantic one, as NFD and Sprig read it: the v, the minor and the patch
// are optional, and those numbers may begin with 0. The library that they use for it compiles
// regexps when a program starts, which would cost every agent memory, with rules or without.
type version struct {
	numbers              [3]uint64
	prerelease, metadata string
	original             string
}

const maxVersionSize = 256

func parseVersion(text string) (version, error) {
	numbers, suffix := cutSuffix(strings.TrimPrefix(text, "v"))
	parts := strings.SplitN(numbers, ".", 3)
	v := version{original: text}
	valid := len(text) <= maxVersionSize && semver.IsValid("v0.0.0"+suffix)
	for i, part := range parts {
		n, err := strconv.ParseUint(part, 10, 64)
		v.numbers[i], valid = n, valid && err == nil
	}
	if !valid {
		return version{}, fmt.Errorf("%s is not a version such as 6.8 or 6.8.0-rc1; compare its parts, or use InRegexp", quote(text))
	}
	v.prerelease, v.metadata, _ = strings.Cut(strings.TrimPrefix(suffix, "-"), "+")
	return v, nil
}

// cutSuffix parts the numbers from the -prerelease and +metadata.
func cutSuffix(text string) (numbers, suffix string) {
	if i := strings.IndexAny(text, "-+"); i >= 0 {
		return text[:i], text[i:]
	}
	return text, ""
}

func (v version) compareRelease(other version) int {
	return slices.Compare(v.numbers[:], other.numbers[:])
}

func (v version) comparePrerelease(other version) int {
	return semver.Compare("v0.0.0"+prefixed("-", v.prerelease), "v0.0.0"+prefixed("-", other.prerelease))
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

// Templates call these methods on what the function semver returns.

func (v version) Major() uint64      { return v.numbers[0] }
func (v version) Minor() uint64      { return v.numbers[1] }
func (v version) Patch() uint64      { return v.numbers[2] }
func (v version) Prerelease() string { return v.prerelease }
func (v version) Metadata() string   { return v.metadata }
func (v version) Original() string   { return v.original }

func (v version) Compare(other version) int {
	return cmp.Or(v.compareRelease(other), v.comparePrerelease(other))
}
func (v version) LessThan(other version) bool         { return v.Compare(other) < 0 }
func (v version) LessThanEqual(other version) bool    { return v.Compare(other) <= 0 }
func (v version) Equal(other version) bool            { return v.Compare(other) == 0 }
func (v version) GreaterThanEqual(other version) bool { return v.Compare(other) >= 0 }
func (v version) GreaterThan(other version) bool      { return v.Compare(other) > 0 }

func (v version) String() string {
	return fmt.Sprintf("%d.%d.%d%s%s", v.Major(), v.Minor(), v.Patch(), prefixed("-", v.prerelease), prefixed("+", v.metadata))
}
