package catalog

import (
	"slices"
	"strings"
)

// otherSegments lists the keys' first segments that are not their fingerprinter's name.
func otherSegments() map[string][]string {
	return map[string][]string{"cni": {"plugins"}, "network": {"rdma"}, "cpu": {"numa"}, "host": {"os", "kernel", "hostname"}, "meta": {"node"}}
}

// SourceOf names the fingerprinter that a key belongs to.
func SourceOf(key string) string {
	first, _, _ := strings.Cut(strings.TrimPrefix(key, "unique."), ".")
	for source, segments := range otherSegments() {
		if slices.Contains(segments, first) {
			return source
		}
	}
	return first
}

// KeyPrefixes returns what the keys of a fingerprinter start with.
func KeyPrefixes(source string) []string {
	var prefixes []string
	for _, segment := range append(otherSegments()[source], source) {
		prefixes = append(prefixes, segment+".", "unique."+segment+".")
	}
	return prefixes
}
