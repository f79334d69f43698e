package config

import (
	"strings"
	"testing"
)

func TestABlockThatIsTwiceInOneFileWarns(t *testing.T) {
	for header, body := range map[string]string{
		`publish "nomad"`: "", `publish "kubernetes"`: "", `publish "nfd"`: "", `publish "file"`: `path = "/f"`,
		`daemon "d"`: `unit = "d.service"`, `fingerprinter "f"`: `command = ["/f"]`, `cni_network "n"`: `ready { socket = "/f" }`,
	} {
		block := header + " { " + body + " }\n"
		equal(t, mustLoad(t, block, block).Warnings, nil)
		warnings := mustLoad(t, block, block+block).Warnings
		if len(warnings) != 1 || !strings.HasPrefix(warnings[0], "2.hcl:2: a second "+header+" in this file is merged") {
			t.Errorf("%s: got %q", header, warnings)
		}
	}
	if warnings := mustLoad(t, `{"publish": {"nomad": [{"include": ["a"]}, {"include": ["b"]}]}}`).Warnings; len(warnings) != 1 {
		t.Errorf("a JSON array: got %q", warnings)
	}
}
