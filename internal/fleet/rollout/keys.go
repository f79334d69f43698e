package rollout

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/whorl-agent/whorl/internal/fleet/kv"
)

// format is how a package is stored. The first release knows only format 1, and never
// looks at the keys of format 2.
type format int

const (
	plainFormat   format = 1
	guardedFormat format = 2
)

func (r Rollout) format() format {
	if r.guarded() {
		return guardedFormat
	}
	return plainFormat
}

func (f format) other() format { return plainFormat + guardedFormat - f }

func (f format) key(kind, rest string) string {
	if f == guardedFormat {
		kind += "2"
	}
	return kind + "/" + rest
}

// With an empty last part, these give a prefix.
func (f format) rolloutKey(pkg string) string { return f.key("rollouts", pkg) }
func (f format) budgetKey(pkg string) string  { return f.key("budget", pkg) }
func (f format) queueKey(pkg, node string) string {
	return f.key("queue", pkg+"/"+url.PathEscape(node))
}

func progressKey(pkg, node string) string { return "progress/" + pkg + "/" + url.PathEscape(node) }
func releasedKey(pkg, node string) string { return "released/" + pkg + "/" + url.PathEscape(node) }
func admittedKey(pkg, node string) string { return "admitted/" + pkg + "/" + url.PathEscape(node) }
func placeKey(node, pkg string) string    { return placesPrefix + url.PathEscape(node) + "/" + pkg }
func filesKey(pkg, digest string) string  { return "files/" + pkg + "/" + digest }
func takenKey(pkg string) string          { return "taken/" + pkg }
func canariesKey(pkg string) string       { return "canaries/" + pkg }
func awaitedKey(pkg string) string        { return "awaited/" + pkg }
func historyPrefix(pkg string) string     { return "history/" + pkg + "/" }
func failedPrefix(pkg string) string      { return "failed/" + pkg + "/" }

func historyKey(pkg string, revision int) string {
	return fmt.Sprintf("%s%010d", historyPrefix(pkg), revision)
}

func failedKey(pkg string, revision int, node string) string {
	return fmt.Sprintf("%s%010d/%s", failedPrefix(pkg), revision, url.PathEscape(node))
}

const (
	// rolloutsPrefix covers both formats, so that one watch sees a package move between them.
	rolloutsPrefix = "rollouts"
	placesPrefix   = "places/"
)

func lastPart(entry kv.Entry) string {
	name, _ := url.PathUnescape(entry.Key[strings.LastIndex(entry.Key, "/")+1:])
	return name
}

func lastParts(entries []kv.Entry) (names []string) {
	for _, entry := range entries {
		names = append(names, lastPart(entry))
	}
	return names
}

func deleteAll(prefix string) kv.Op { return kv.Op{Key: prefix, Prefix: true} }

// mark is the value of a key that only has to exist.
type mark struct{}
