package kubernetes

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/whorl-agent/whorl/internal/cordon"
	"github.com/whorl-agent/whorl/internal/publish/label"
)

const noSchedule = "NoSchedule"

type taintFields struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitzero"`
	Effect string `json:"effect"`
}

// taint keeps the JSON that it was read from. The list can only be written whole, and
// other people's taints must go back with every field that they had.
type taint struct {
	taintFields
	raw json.RawMessage
}

func (t *taint) UnmarshalJSON(data []byte) error {
	t.raw = slices.Clone(data)
	return json.Unmarshal(data, &t.taintFields)
}

func (t taint) MarshalJSON() ([]byte, error) {
	if t.raw != nil {
		return t.raw, nil
	}
	return json.Marshal(t.taintFields)
}

// String is as "kubectl taint" takes it.
func (t taint) String() string {
	if t.Value == "" {
		return t.Key + ":" + t.Effect
	}
	return t.Key + "=" + t.Value + ":" + t.Effect
}

// findCordon returns the index of the NoSchedule taint with a key, or -1. There is at most one.
func findCordon(taints []taint, key string) int {
	return slices.IndexFunc(taints, func(t taint) bool { return t.Key == key && t.Effect == noSchedule })
}

// record is the JSON in a Node's annotation. It may only gain fields.
type record struct {
	cordon.Record
	// DefaultTaint is the key that "" stood for, which label_domain may have changed since.
	DefaultTaint string `json:"default_taint,omitzero"`
}

// decodeRecord names the default key of another label_domain in full, so that it is
// handled as a condition's own key is. What is not a record counts as none.
func decodeRecord(text, defaultTaint string) record {
	var r record
	if json.Unmarshal([]byte(text), &r) != nil {
		r = record{}
	}
	maps.DeleteFunc(r.Cordons, func(_ string, names []string) bool { return len(names) == 0 })
	if _, _, valid := splitGroup(r.Group); !valid {
		r.Group = ""
	}
	if r.DefaultTaint != "" && r.DefaultTaint != defaultTaint {
		r.Cordons = r.byTaintKey()
	}
	r.DefaultTaint = defaultTaint
	return r
}

// encode returns "" for a record with nothing in it.
func (r record) encode() (string, error) {
	if r.Group == "" && len(r.Cordons) == 0 {
		return "", nil
	}
	if r.Cordons[""] == nil {
		r.DefaultTaint = ""
	}
	data, err := json.Marshal(r)
	return string(data), err
}

func (r record) taintKey(key string) string { return cmp.Or(key, r.DefaultTaint) }

// byTaintKey joins two cordons where a condition has spelt out the default key.
func (r record) byTaintKey() map[string][]string {
	cordons := map[string][]string{}
	for _, key := range slices.Sorted(maps.Keys(r.Cordons)) {
		cordons[r.taintKey(key)] = append(cordons[r.taintKey(key)], r.Cordons[key]...)
	}
	return cordons
}

// owns goes by the value too, since an operator may use the same key.
func (r record) owns(t taint) bool {
	return t.Effect == noSchedule && slices.ContainsFunc(r.byTaintKey()[t.Key], func(name string) bool { return label.Text(name) == t.Value })
}

// editTaints replaces the taints of one record with those of the next. Where someone
// else's has a wanted key, it stays and serves for the cordon.
func editTaints(taints []taint, before, after record) []taint {
	wanted := after.byTaintKey()
	edited := []taint{}
	for _, t := range taints {
		if names := wanted[t.Key]; !before.owns(t) || names != nil && t.Value == label.Text(names[0]) {
			edited = append(edited, t)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		if findCordon(edited, key) < 0 {
			edited = append(edited, taint{taintFields: taintFields{Key: key, Value: label.Text(wanted[key][0]), Effect: noSchedule}})
		}
	}
	return edited
}
