// Package cnidir generates CNI config directories, for tests that compare whorl with a runtime.
package cnidir

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// pluginScript is a stand-in for a plugin. Like a real one it refuses a version that it does not
// speak and an IPAM plugin that is missing. It appends its name to the file "added" beside it.
const pluginScript = `read -r conf
fail() { echo "{\"code\":7,\"msg\":\"$1\"}"; exit 1; }
case $CNI_COMMAND in
VERSION) echo '{"cniVersion":"1.1.0","supportedVersions":[%[1]s]}'; exit ;;
ADD) ;;
STATUS) [ "${0##*/}" != down ] || fail "no daemon"; exit ;;
*) exit ;;
esac
version=${conf#*\"cniVersion\":\"}
version=${version%%%%\"*}
case '%[1]s' in *\"${version:=0.1.0}\"*) ;; *) fail "incompatible version" ;; esac
case $conf in *'"ipam":{"type":"absent"}'*) fail "no IPAM plugin" ;; esac
echo "${0##*/}" >>"${0%%/*}/added"
echo "{\"cniVersion\":\"$version\",\"ip4\":{\"ip\":\"192.0.2.2/24\"},\"interfaces\":[{\"name\":\"$CNI_IFNAME\",\"sandbox\":\"$CNI_NETNS\"}],
  \"ips\":[{\"version\":\"4\",\"address\":\"192.0.2.2/24\",\"interface\":0}]}"`

// Plugins writes the stand-in plugins that generated directories name.
func Plugins(t testing.TB, dir string) {
	const old, current = `"0.1.0","0.3.1","0.4.0"`, `"0.1.0","0.3.1","0.4.0","1.0.0","1.1.0"`
	for name, versions := range map[string]string{"good": current, "pool": current, "down": current, "loopback": current, "old": old} {
		testenv.Script(t, filepath.Join(dir, name), fmt.Sprintf(pluginScript, versions))
	}
	testenv.Script(t, filepath.Join(dir, "crash"), "exit 2")
	testenv.Write(t, filepath.Join(dir, "plain"), "not executable")
}

// Names are the valid network names in generated directories.
func Names() []string { return []string{"a", "b", "c"} }

// Generate returns the contents of a directory, for [testenv.Tree].
func Generate(seed uint64) map[string]string {
	g := generator{rand.New(rand.NewPCG(seed, 0))}
	contents := map[string]string{}
	for range g.IntN(5) {
		file := g.pick("05-x", "10-a", "10-b", "20-a", "9-z", "99-loopback", "Z", "_", "é", ".hidden", ".#10-a", "..new") +
			g.mostly(g.pick(".conflist", ".conflist", ".conf", ".json"), ".CONF", ".conf~", ".conflist.bak", "")
		if _, taken := contents[file+"/inside.conf"]; taken || contents[file] != "" {
			continue
		}
		isList := strings.HasSuffix(file, ".conflist") != (g.IntN(20) == 0)
		switch text := g.network(isList); g.IntN(25) {
		case 0:
			contents[file] = g.pick(text[:len(text)/2], "\ufeff"+text, text+",", " ", "null", "[]")
		case 1:
			contents[file] = "-> nowhere"
		case 2:
			contents[file+"/inside.conf"] = text
		case 3:
			contents["elsewhere/"+file], contents[file] = text, "-> elsewhere/"+file
		default:
			contents[file] = text
		}
	}
	for _, name := range Names() {
		if g.IntN(8) == 0 {
			contents[name+"/1"+g.mostly(".conf", ".json")] = g.mostly("{"+g.plugin()+"}", "{")
		}
	}
	return contents
}

type generator struct{ *rand.Rand }

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) mostly(usual string, rare ...string) string {
	if g.IntN(6) > 0 {
		return usual
	}
	return g.pick(rare...)
}

func (g generator) plugin() string {
	return g.mostly(`"type":"good"`, `"type":"old"`, `"type":"old"`, `"type":"down"`, `"type":"down"`, `"type":"absent"`,
		`"type":"crash"`, `"type":"plain"`, `"type":"./good"`, `"kind":"good"`) +
		g.mostly("", `,"ipam":{"type":"pool"}`, `,"ipam":{"type":"pool"}`, `,"ipam":{"type":"absent"}`, `,"ipam":{}`, `,"ipam":"pool"`)
}

func (g generator) network(isList bool) string {
	text := "{\r\n" + g.mostly(`"name":"`+g.pick(Names()...)+`",`, ``, ``, `"name":"",`, `"name":"my net",`, `"name":1,`) +
		g.mostly(`"cniVersion":"`+g.pick("0.3.1", "0.4.0", "1.0.0", "1.1.0")+`",`, ``, `"cniVersion":"9.0.0",`, `"cniVersion":"1.0",`) +
		g.mostly("", `"cniVersions":["0.4.0","1.1.0"],`, `"cniVersions":["0.3.1","9.0.0"],`)
	if !isList {
		return text + g.plugin() + "}"
	}
	return text + g.mostly("", `"loadOnlyInlinedPlugins":true,`, `"disableCheck":"TRUE",`) +
		g.mostly(`"plugins":[{`+g.plugin()+g.pick("", "},{"+g.plugin())+`}]}`, `"plugins":[]}`, `"disableGC":false}`)
}
