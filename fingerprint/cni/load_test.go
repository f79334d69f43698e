package cni

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/utils"
	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestCorpus(t *testing.T) {
	causes := map[string]string{
		"antrea-cni.conflist":     "is not valid JSON at line",
		"multus-ptp-portmap.conf": "is not valid JSON at line 4, column",
		"10-calico.conf":          "has no network name",
		"noplugin.conflist":       `has an empty "plugins" list`,
	}
	for path, rows := range testenv.Expected(t, "cni") {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			agreeWithLibcni(t, path)
			m := newMachine(t)
			m.cfg.Client.CNIConfigDirs = []string{filepath.Dir(path)}
			result := m.run()
			if rows["error"] != "" {
				wantWarnings(t, result, path+": "+causes[filepath.Base(path)])
				delete(result.Facts, "cni.reason")
				if diff := cmp.Diff(map[string]string{"cni.invalid_files": "1", "cni.ready": "false"}, result.Facts); diff != "" {
					t.Error(diff)
				}
				return
			}

			wantWarnings(t, result)
			prefix := "cni.network." + rows["name"] + "."
			for key, want := range rows {
				switch key {
				case "name":
					wantFact(t, result, prefix+"file", path)
				case "cni_version":
					if want == "" { // the table applies no defaults
						want = "0.1.0"
					}
					wantFact(t, result, prefix+"version", want)
				case "cni_versions":
					wantFact(t, result, prefix+"versions", want)
				case "plugin_types":
					wantFact(t, result, prefix+"plugins", want)
				case "delegate_types":
					wantFact(t, result, prefix+"delegates", want)
				case "ipam_types":
					n, err := loadFile(host{}, path, network{})
					testenv.Must(t, err)
					var got []string
					for _, plugin := range n.Plugins {
						if name := plugin.Network.IPAM.Type; name != "" {
							got = append(got, name)
						}
					}
					if strings.Join(got, ",") != want {
						t.Errorf("IPAM plugins = %q, want %q", got, want)
					}
				default:
					t.Errorf("row %q is not checked", key)
				}
			}
		})
	}
}

// agreeWithLibcni compares loadFile with libcni's own loader, followed by the
// check of the name that libcni makes at ADD.
func agreeWithLibcni(t *testing.T, path string) {
	t.Helper()
	want, wantErr := libcni.NetworkConfFromFile(path)
	if filepath.Ext(path) != ".conflist" {
		var single *libcni.PluginConfig
		if single, wantErr = libcni.ConfFromFile(path); wantErr == nil { //nolint:staticcheck // what runtimes call
			want, wantErr = libcni.ConfListFromConf(single) //nolint:staticcheck // what runtimes call
		}
	}
	refused := wantErr != nil || utils.ValidateNetworkName(want.Name) != nil
	got, err := loadFile(host{}, path, network{})
	if err == nil {
		err = checkName(got.Name)
	}
	if refused != (err != nil) {
		t.Fatalf("libcni says %v, and whorl says %v", wantErr, err)
	}
	if !refused {
		describe := func(list *libcni.NetworkConfigList) string {
			return fmt.Sprint(list.Name, " ", list.CNIVersion, newNetwork(path, list, 0).chain())
		}
		if describe(got.NetworkConfigList) != describe(want) {
			t.Errorf("loaded %s, and libcni loads %s", describe(got.NetworkConfigList), describe(want))
		}
	}
}

func TestRefusedFiles(t *testing.T) {
	for _, c := range []struct{ name, content, cause string }{
		{"a.conflist", "{\n  \"name\": \"é\" x\n}", "is not valid JSON at line 2, column 15"},
		{"a.conf", "{\r\n\"type\": \"a\",\r\n}", "is not valid JSON at line 3, column 1"},
		{"a.conflist", "\ufeff" + conflist("n", "a"), "starts with a byte-order mark"},
		{"a.conf", "\xff\xfe{\x00", "is UTF-16"},
		{"a.conf", " \n", "is empty"},
		{"a.conf", strings.Repeat("[", 20_000), "is not valid JSON at line 1, column 10001"},
		{"a.conflist", "[]", "holds a JSON array, and must hold an object"},
		{"a.conflist", "null", "has no network name"},
		{"a.conf", conflist("n", "a"), "holds a list of plugins, but a .conf file is read as one plugin; rename it to a.conflist"},
		{"a.json", conflist("n", "a"), "holds a list of plugins, but a .json file"},
		{"a.conflist", `{"name":"n","type":"a"}`, "holds one plugin, but a .conflist file is read as a list; rename it to a.conf"},
		{"a.conf", `{"name":"n"}`, `has no "type"`},
		{"a.conflist", conflist("n", "a", ""), `plugin 2 in the list: has no "type"`},
		{"a.conf", `{"name":"n","type":"a","ipam":"dhcp"}`, `"ipam" holds a JSON string where an object belongs`},
		{"a.conflist", `{"name":"n","cniVersion":1}`, "is not a valid CNI config: invalid cniVersion type"},
		{"a.conflist", `{"name":"n"}`, "has no plugins"},
		{"a.conflist", conflist("my net", "a"), `network name "my net" is invalid`},
		{"a.conflist", conflist("../up", "a"), `network name "../up" is invalid`},
		{"a.conf", `{"name":"a\n","type":"a"}`, `network name "a\n" is invalid`},
		{"a.conflist", conflist(strings.Repeat("n", 256), "a"), `network name "nnn`},
	} {
		t.Run(c.cause, func(t *testing.T) {
			m := newMachine(t)
			path := m.file(c.name, c.content)
			m.file("z.conflist", conflist("other", "a"))
			result := m.run()
			wantWarnings(t, result, path+": "+c.cause)
			wantFact(t, result, "cni.invalid_files", "1")
			wantFact(t, result, "cni.network.other.plugins", "a")
			agreeWithLibcni(t, path)
		})
	}
}

func TestSubdirectoryAgreesWithLibcni(t *testing.T) {
	subdirs := []map[string]string{
		{},
		{"n/9.conf": `{"type":"c"}`, "n/10.conf": `{"type":"b","ipam":{"type":"i"}}`, "n/x.json": "{", "n/dir.conf/x": ""},
		{"n/1.conf": "{"},
		{"n/1.conf": "-> nowhere"},
		{"n": "-> nowhere"},
		{"n": "a file"},
	}
	for _, contents := range subdirs {
		dir := testenv.Tree(t, contents)
		for _, plugins := range []string{``, `,"plugins":[]`, `,"plugins":[{"type":"a"}]`} {
			for _, flag := range []string{``, `,"loadOnlyInlinedPlugins":false`, `,"loadOnlyInlinedPlugins":"TRUE"`} {
				agreeWithLibcni(t, testenv.Write(t, filepath.Join(dir, "n.conflist"), `{"name":"n"`+plugins+flag+`}`))
			}
		}
	}

	m := newMachine(t)
	m.cfg.Client.CNIConfigDirs = []string{testenv.Tree(t, subdirs[1])}
	testenv.Write(t, filepath.Join(m.cfg.Client.CNIConfigDirs[0], "n.conflist"), conflist("n", "a"))
	wantFact(t, m.run(), "cni.network.n.plugins", "a,b,i,c")
}

func TestThingsThatAreNotConfigFiles(t *testing.T) {
	m := newMachine(t)
	in := func(name string) string { return filepath.Join(m.conf, name) }
	testenv.Must(t, syscall.Mkfifo(in("1.conf"), 0o644))
	testenv.Must(t, os.Symlink("/dev/zero", in("2.conf")))
	testenv.Must(t, os.Symlink("nowhere", in("3.conf")))
	testenv.Must(t, os.Mkdir(in("4.conf"), 0o755))
	testenv.Must(t, os.Truncate(m.file("5.conf", ""), files.MaxSize+1))
	m.file("6.conflist", conflist("pipe", "a"))
	testenv.Must(t, syscall.Mkfifo(in("pipe"), 0o644))
	m.file("7.conflist", conflist("inner", "a"))
	testenv.Must(t, os.Mkdir(in("inner"), 0o755))
	testenv.Must(t, syscall.Mkfifo(in("inner/1.conf"), 0o644))
	m.file("8.conflist", conflist("big", "a"))
	for _, name := range []string{"big/1.conf", "big/2.conf"} {
		m.file(name, `{"type":"a"}`+strings.Repeat(" ", files.MaxSize/2))
	}
	m.file("9.conflist", conflist("good", "a"))

	result := m.run()
	wantWarnings(t, result, "1.conf: is a FIFO", "2.conf: is a device", "3.conf: is a link to a missing file",
		"5.conf: is larger than", "pipe: not a directory", "inner/1.conf: is a FIFO", "big: its files together")
	wantFact(t, result, "cni.invalid_files", "7")
	wantFact(t, result, "cni.network.good.plugins", "a")
}

func TestFirstOfDuplicatesWins(t *testing.T) {
	m := newMachine(t)
	winner := m.file("10-n.conf", `{"name":"n","type":"a"}`)
	m.file("9-n.conflist", conflist("n", "b"))
	m.cfg.Client.CNIConfigDirs = append(m.cfg.Client.CNIConfigDirs, testenv.Tree(t, map[string]string{"0.conflist": conflist("n", "c")}))
	m.plugin("b", speaks)

	result := m.run()
	wantFact(t, result, "cni.network.n.file", winner)
	wantFact(t, result, "cni.invalid_files", "0")
	wantWarnings(t, result, "9-n.conflist: is ignored, because "+winner, "0.conflist: is ignored, because "+winner)
	if m.executions("b") > 0 {
		t.Error("a plugin of an ignored file was executed")
	}
}

func TestExtensions(t *testing.T) {
	for name, meant := range map[string]string{
		"a.CONF": ".conf", "a.ConfList": ".conflist", "a.JSON": ".json", "a.conflst": ".conflist", "a.configlist": ".conflist",
		"a.config": ".conf", "a.conf\u00a0": ".conf", "a.jsonc": ".json",

		"a.conf~": "", "a.conflist~": "", ".a.conf.swp": "", "#a.conf#": "", "#a.conflist#": "", "4913": "",
		"a.conf.bak": "", "a.conflist.dpkg-old": "", "a.conflist.cilium_bak": "", "a.conf.tmp": "", "a.conflist.1": "",
		"a.conf_": "", "calico-kubeconfig": "", "a.kubeconfig": "", "cni.lock": "", "README.md": "",
	} {
		m := newMachine(t)
		m.file(name, conflist("n", "a"))
		result := m.run()
		wantFact(t, result, "cni.network.n.ready", "")
		if meant == "" {
			wantWarnings(t, result)
		} else if len(result.Warnings) != 1 || !strings.HasSuffix(result.Warnings[0], "rename it to end in "+meant) {
			t.Errorf("%s: warnings = %q", name, result.Warnings)
		}
	}
}

func TestConfigMapVolume(t *testing.T) {
	m := newMachine(t)
	dir := testenv.Tree(t, map[string]string{
		"..2026_01_01.1/n.conflist": conflist("n", "a"),
		"..data":                    "-> ..2026_01_01.1",
		"..stray.conf":              "{",
		"n.conflist":                "-> ..data/n.conflist",
	})
	m.cfg.Client.CNIConfigDirs = []string{dir}
	result := m.run()
	wantWarnings(t, result)
	wantFact(t, result, "cni.network.n.file", dir+"/n.conflist")
}
