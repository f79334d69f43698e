package nomad

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	nomadapi "github.com/hashicorp/nomad/api"
	"golang.org/x/text/unicode/rangetable"

	"github.com/whorl-agent/whorl/internal/publish"
)

const (
	nomadPrefix = "whorl."
	// Only at the very start of a key does this keep it out of the node class.
	nomadUnique = "unique."
)

// nomad publishes facts as the dynamic metadata of the local Nomad client.
type nomad struct {
	settings block
}

func newNomad(settings block) publish.Target {
	return nomad{settings: settings}
}

func (nomad) Name(key string) string {
	prefix := nomadPrefix
	if rest, unique := strings.CutPrefix(key, nomadUnique); unique {
		prefix, key = nomadUnique+nomadPrefix, rest
	}
	segments := strings.Split(key, ".")
	for i, segment := range segments {
		segments[i] = nomadSegment(segment)
	}
	return prefix + strings.Join(segments, ".")
}

// nomadSegment makes an HCL identifier, which Nomad demands between the dots.
func nomadSegment(segment string) string {
	var name strings.Builder
	for i, r := range segment {
		switch {
		case !nomadAccepts(r):
			r = '_'
		case i == 0 && unicode.IsDigit(r):
			name.WriteByte('_')
		case i == 0 && !unicode.IsLetter(r):
			r = '_'
		}
		name.WriteRune(r)
	}
	return cmp.Or(name.String(), "_")
}

// nomadAccepts errs on the side of no, since one bad key fails a whole request.
// Nomad's HCL knows the letters of Unicode 9, and whorl's knows more.
func nomadAccepts(r rune) bool {
	if r <= unicode.MaxASCII {
		return r == '-' || r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r)
	}
	const reclassifiedSince = "\u1CF2\u1CF3\U000111C9"
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd) &&
		!strings.ContainsRune(reclassifiedSince, r) &&
		unicode.Is(rangetable.Assigned("9.0.0"), r) &&
		hclsyntax.ValidIdentifier("_"+string(r))
}

// Value repairs what JSON would, or else it could never be read back as written.
func (nomad) Value(value string) string {
	return strings.ToValidUTF8(value, "\uFFFD")
}

func (nomad) Reference(name string) string {
	return "${meta." + name + "}"
}

// Prune also leaves out a name that is the prefix of another, as Nomad does in
// silence when it builds a task's variables.
func (nomad) Prune(want map[string]string) map[string]string {
	pruned := publish.PruneToFit(want, publish.MaxSize, "the metadata would come to more than 256 KiB; narrow include")
	for _, name := range slices.Sorted(maps.Keys(want)) {
		for i, r := range name {
			if r != '.' {
				continue
			}
			if _, taken := want[name[:i]]; taken && pruned[name[:i]] == "" {
				pruned[name[:i]] = fmt.Sprintf("Nomad cannot use both %s and %s; rename or exclude one of them", name[:i], name)
			}
		}
	}
	return pruned
}

func (n nomad) Held(ctx context.Context) (map[string]string, error) {
	meta, err := n.readMeta(ctx)
	if err != nil {
		return nil, err
	}
	held := map[string]string{}
	// Static keys are the operator's, and a null is only the mark that hides one.
	for name, value := range meta.Dynamic {
		if value != nil && strings.HasPrefix(strings.TrimPrefix(name, nomadUnique), nomadPrefix) {
			held[name] = *value
		}
	}
	return held, nil
}

func (n nomad) Write(ctx context.Context, held, want map[string]string) error {
	changes := map[string]*string{}
	for name := range held {
		if _, kept := want[name]; !kept {
			changes[name] = nil
		}
	}
	for name, value := range want {
		if old, found := held[name]; !found || old != value {
			changes[name] = &value
		}
	}
	return n.writeMeta(ctx, changes)
}

func (n nomad) readMeta(ctx context.Context) (meta *nomadapi.NodeMetaResponse, err error) {
	err = n.call(needMeta(), func(client *nomadapi.Client) (err error) {
		meta, err = client.Nodes().Meta().Read("", reading(ctx))
		return err
	})
	return meta, err
}

// writeMeta changes only the named keys. Nil removes one.
func (n nomad) writeMeta(ctx context.Context, changes map[string]*string) error {
	return n.call(needMeta(), func(client *nomadapi.Client) error {
		_, err := client.Nodes().Meta().Apply(&nomadapi.NodeMetaApplyRequest{Meta: changes}, reading(ctx))
		return err
	})
}
