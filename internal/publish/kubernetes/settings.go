// Package kubernetes publishes facts as the labels of a Node, conditions as its conditions,
// events and taints, and the outputs of the sources nfd and gfd under their own names.
package kubernetes

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/whorl-agent/whorl/internal/cordon"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/publish/label"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Kind declares publish "kubernetes".
func Kind() publish.Kind {
	return publish.Kind{Name: "kubernetes", Labels: true, New: func() publish.Block { return &block{LabelDomain: label.DefaultDomain} }}
}

type block struct {
	Kubeconfig   string `json:"kubeconfig,omitzero"`
	NodeName     string `json:"node_name,omitzero"`
	LabelDomain  string `json:"label_domain,omitzero"`
	StartupTaint string `json:"startup_taint,omitzero"`
	cordon.Settings

	// A withdrawal needs none of these.
	Labels  map[string]string `json:"-"` // a fact's key, by label
	Adopt   bool              `json:"-"`
	Sources []string          `json:"-"` // those whose facts are outputs
}

func (b *block) Fields() hclfile.Fields {
	fields := b.Settings.Fields()
	maps.Copy(fields, hclfile.Fields{
		"kubeconfig":    setting.Path(&b.Kubeconfig),
		"node_name":     setting.Identifier(&b.NodeName),
		"label_domain":  hclfile.Parsed(&b.LabelDomain, label.ParseDomain),
		"namespace":     hclfile.Parsed(&b.Namespace, parseNamespace),
		"startup_taint": hclfile.Parsed(&b.StartupTaint, parseTaintKey),
		"labels":        hclfile.Flattened(b.decodeLabel),
		"adopt":         hclfile.Bool(&b.Adopt),
	})
	return fields
}

// maxLabels bounds the setting labels, each of which can cost a request of its own.
const maxLabels = 256

func (b *block) decodeLabel(v hclfile.Value) {
	var key string
	switch {
	case len(validation.IsQualifiedName(v.Key)) > 0:
		v.Errorf(`%q is not a label's name; write up to 63 letters, digits and inner "-_." after any prefix, such as "example.com/tier"`, v.Key)
	case v.Key == memberLabel:
		v.Errorf("the label %s is that of whorl's cordons; choose another", v.Key)
	case len(b.Labels) == maxLabels && b.Labels[v.Key] == "":
		v.Errorf("labels has more than %d entries; publish the rest by include", maxLabels)
	case v.Valid(hclfile.Parsed(&key, parseFactKey)):
		if b.Labels == nil {
			b.Labels = map[string]string{}
		}
		b.Labels[v.Key] = key
	}
}

func parseFactKey(text string) (string, error) {
	if text == "" || strings.Contains(text, "*") || text != strings.TrimSpace(text) {
		return "", fmt.Errorf(`cannot be %q; write the key of one fact, such as "rule.size"`, text)
	}
	return text, nil
}

func parseNamespace(text string) (string, error) {
	if text != "" && len(validation.IsDNS1123Label(text)) > 0 {
		return "", fmt.Errorf(`cannot be %q; write up to 63 lower-case letters, digits and inner dashes, such as "whorl"`, text)
	}
	return text, nil
}

func parseTaintKey(text string) (string, error) {
	if text != "" && len(validation.IsQualifiedName(text)) > 0 {
		return "", fmt.Errorf(`cannot be %q; write a taint's key with no value or effect, such as "example.com/starting"`, text)
	}
	return text, nil
}

// DefaultNodeName is the default of node_name.
func DefaultNodeName(all *setting.All) string {
	// The kubelet lowers the host name in the same way.
	return cmp.Or(os.Getenv("NODE_NAME"), strings.ToLower(all.Name))
}

func (b *block) Finish(at hclfile.Value, all *setting.All) {
	b.NodeName = cmp.Or(b.NodeName, DefaultNodeName(all))
	all.Kubernetes = setting.Kubernetes{Kubeconfig: b.Kubeconfig, NodeName: b.NodeName}
	b.Sources = all.OutputSources
	if b.Namespace == "" {
		// Outside a pod there is no such file.
		text, _ := files.ReadText(serviceAccountDir + "/namespace")
		b.Namespace, _ = parseNamespace(strings.TrimSpace(string(text)))
	}
	if b.StartupTaint == b.defaultTaint() {
		at.Errorf(`startup_taint cannot be %q, which is the key of whorl's cordon; write another, such as "%s/starting"`, b.StartupTaint, b.LabelDomain)
	}
}

func (b *block) defaultTaint() string { return b.LabelDomain + "/unhealthy" }

func (b *block) NamesFacts() bool { return len(b.Labels)+len(b.Sources) > 0 }

func (b *block) Destination() (node, path string) { return b.NodeName, "" }

func (b *block) Target() publish.Target { return newKubernetes(*b) }

func (b *block) Scheduler() (cordon.Scheduler, cordon.Settings) { return newScheduler(*b), b.Settings }
