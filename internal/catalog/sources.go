package catalog

import (
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/client"
)

// SourceOf names the fingerprinter that a key belongs to: the one with the longest
// prefix that matches. It is "" if none does.
func SourceOf(node *client.Node, key string) string {
	key = strings.TrimPrefix(key, "unique.")
	source, longest := "", 0
	for name, status := range node.Fingerprinters {
		for _, prefix := range status.Prefixes {
			if strings.HasPrefix(key, prefix) && (len(prefix) > longest || len(prefix) == longest && name < source) {
				source, longest = name, len(prefix)
			}
		}
	}
	return source
}

// KeyPrefixes returns what the keys of a fingerprinter start with, with and without "unique.".
func KeyPrefixes(status client.Status) []string {
	prefixes := slices.Clone(status.Prefixes)
	for _, prefix := range status.Prefixes {
		prefixes = append(prefixes, "unique."+prefix)
	}
	return prefixes
}

// MayMatch reports whether a glob can match a key of a fingerprinter.
func MayMatch(status client.Status, glob string) bool {
	head, _, wild := strings.Cut(glob, "*")
	return slices.ContainsFunc(KeyPrefixes(status), func(prefix string) bool {
		return strings.HasPrefix(head, prefix) || wild && strings.HasPrefix(prefix, head)
	})
}

// IsUnread reports whether a fact's source, or one that it derives from, has yet to answer.
func IsUnread(node *client.Node, key string) bool {
	status := node.Fingerprinters[SourceOf(node, key)]
	return status.Unread || slices.Contains(status.UnreadKeys, key)
}

// NotRead is the error of a fingerprinter whose first run is not over.
const NotRead = "not read yet"

// NotReadYet reports whether a fingerprinter's first run is not over.
func NotReadYet(status client.Status) bool { return status.Unread && status.Error == NotRead }
