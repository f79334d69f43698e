package publish

import (
	"slices"

	"github.com/whorl-agent/whorl/internal/glob"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/setting"
)

// A Kind declares a publisher: the block publish "NAME" { ... }.
type Kind struct {
	Name string
	// Include is the default of that setting. Nil stands for the facts that schedulers need.
	Include []string
	// Always are globs that are published whatever include says. Only exclude holds them back.
	Always []string
	// Labels is set where the names end up as the labels of the machine's Node. Such
	// publishers hand their labels to each other, and name no label after an output's key.
	Labels bool
	// New returns a pointer to the block's defaults.
	New func() Block
}

// A Block is a publisher's own settings. It is saved as JSON, so that its keys can be
// withdrawn after it has left the config. That JSON holds no secret, and may only gain fields.
// One that is also a [cordon.Provider] acts on conditions.
type Block interface {
	// Fields decode the settings.
	Fields() hclfile.Fields
	// Finish applies the defaults that depend on other settings, and reports what is missing.
	Finish(at hclfile.Value, all *setting.All)
	// Destination tells the block from one that writes elsewhere: by a node's name, a
	// file's path, or neither.
	Destination() (node, path string)
	// Target returns where the facts go.
	Target() Target
}

// A Namer is a [Block] that can publish facts whatever include says.
type Namer interface {
	NamesFacts() bool
}

// Settings are one publish block.
type Settings struct {
	Name    string
	Include []string // globs, with the default applied; empty is nothing
	Written []string // those of Include that the user wrote, and so expects to match
	Exclude []string
	// Omitted are globs that the default of Include leaves out, unless one of Written matches too.
	Omitted []string
	Always  []string // as in its [Kind]
	// Outputs are globs of the facts that are never published under a name made from their key.
	Outputs []string
	Block   Block
}

// FindKind returns the kind of a name.
func FindKind(kinds []Kind, name string) (Kind, bool) {
	at := slices.IndexFunc(kinds, func(kind Kind) bool { return kind.Name == name })
	if at < 0 {
		return Kind{}, false
	}
	return kinds[at], true
}

// selects reports whether a fact is published.
func (s Settings) selects(key string) bool {
	included := glob.Any(s.Include, key) && (!glob.Any(s.Omitted, key) || glob.Any(s.Written, key))
	return (included || glob.Any(s.Always, key)) && !s.excludes(key) && !glob.Any(s.Outputs, key)
}

func (s Settings) excludes(key string) bool { return glob.Any(s.Exclude, key) }
