package cni

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func FuzzLoadFile(f *testing.F) {
	f.Add(`{"cniVersion": "1.0.0", "cniVersions": ["1.1.0"], "name": "a", "plugins": [{"type": "bridge", "ipam": {"type": "dhcp"}}]}`)
	f.Add(`{"name": "a", "type": "multus", "delegates": [{"plugins": [{"type": "b"}]}, null]}`)
	f.Add(`{"name": "../a", "plugins": [null]}`)
	f.Add("\ufeff{\"name\": 1,}")
	f.Add("null")
	f.Add(`{"name": "a", "type": "ptp", "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.0.0.0/8", "rangeEnd": "::1"}], []]}}`)
	f.Add(`{"name": "a", "type": "flannel", "delegate": {"type": "multus", "clusterNetwork": "/a.conf"}}`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range []string{"a.conf", "a.conflist"} {
			path := testenv.Write(t, filepath.Join(dir, name), text)
			n, err := loadFile(host{}, path, network{})
			if err != nil {
				if !strings.HasPrefix(err.Error(), path+": ") {
					t.Fatalf("the error does not name its file: %v", err)
				}
				continue
			}
			in := &inspector{settings: settings{host: host{dir}}, links: newLinks(host{dir})}
			if c := in.inspect(n, nil, ""); len(c.needs) < len(n.Plugins) || len(c.needs) == 0 {
				t.Fatalf("network %q needs %v", n.Name, c.needs)
			}
			if name == "a.conflist" && checkName(n.Name) == nil {
				if theirs, err := libcni.NetworkConfFromFile(path); err != nil || len(theirs.Plugins) != len(n.Plugins) {
					t.Fatalf("libcni's own loader differs: %v", err)
				}
			}
		}
	})
}

func FuzzBanner(f *testing.F) {
	f.Add("CNI bridge plugin v1.5.1\nCNI protocol versions supported: 0.4.0, 1.0.0\n")
	f.Add("CNI plugin (1.2-rc1), \x1b[2J\nCNI protocol versions supported: , 1")
	f.Add("CNI protocol versions supported: 1.0.0")
	f.Fuzz(func(t *testing.T, text string) {
		found := parseBanner(text)
		_, rest, _ := strings.Cut(text, "\n")
		if found.Release != unknownRelease && (!strings.Contains(text, found.Release) || len(found.Release) > 100) {
			t.Fatalf("the release %q is not a word of the banner", found.Release)
		}
		if !strings.Contains(rest, strings.Join(found.Protocols, ", ")) || len(found.Protocols) > maxProtocols {
			t.Fatalf("the versions %q are not a list after the first line", found.Protocols)
		}
		if strings.ContainsFunc(found.Release+strings.Join(found.Protocols, ""), func(r rune) bool { return r <= ' ' || r > '~' || r == ',' }) {
			t.Fatalf("%q cannot stand in a fact", found)
		}
	})
}
