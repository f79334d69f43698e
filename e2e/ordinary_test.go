package e2e

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"unicode/utf16"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func savedAsUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

// ordinaryForms are the ways in which people and their editors save one text.
func ordinaryForms() map[string]func(string) string {
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	return map[string]func(string) string{
		"plain":            func(text string) string { return text },
		"byte-order mark":  func(text string) string { return "\ufeff" + text },
		"CRLF":             crlf,
		"UTF-16 LE":        func(text string) string { return savedAsUTF16(binary.LittleEndian, "\ufeff"+crlf(text)) },
		"UTF-16 BE":        func(text string) string { return savedAsUTF16(binary.BigEndian, "\ufeff"+text) },
		"no final newline": func(text string) string { return strings.TrimSuffix(text, "\n") },
		"blank lines":      func(text string) string { return "\n" + strings.ReplaceAll(text, "\n", "\n\n") },
		"stray spaces":     func(text string) string { return "  " + strings.ReplaceAll(text, "\n", " \t\n  ") },
		"unquoted":         strings.NewReplacer(`"1.20"`, "1.20", `"2"`, "2", `"true"`, "true").Replace,
	}
}

// ordinaryDirectory puts spaces and an accent in every path.
const ordinaryDirectory = "mes fichiers à moi/"

func TestOrdinaryFiles(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	// It stands in for Nomad and an API server, only to see which tokens arrive.
	var tokens sync.Map
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tokens.Store(r.Header.Get("X-Nomad-Token")+r.Header.Get("Authorization"), true)
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	t.Cleanup(server.Close)

	port := 4650
	for name, form := range ordinaryForms() {
		port++
		t.Run(name, func(t *testing.T) {
			m, token := newMachine(t), fmt.Sprint("sésame-", port)
			save := func(name, text string) string {
				return testenv.Write(t, m.path(ordinaryDirectory+name), form(strings.ReplaceAll(text, "$HERE/", m.path(ordinaryDirectory)+"/")))
			}
			m.writeKubeconfig(server, "token")
			if name == "stray spaces" { // PEM gives them a meaning
				m.write(ordinaryDirectory+"ca.pem", m.read("ca.pem"))
			} else {
				save("ca.pem", m.read("ca.pem"))
			}
			save("kubeconfig", m.read("kubeconfig"))
			save("token", token+"\n")
			save("lines", "city=Zürich\nversion=\"1.20\"\nfast=\"true\"\n")
			save("json", "{\n\"city\": \"Zürich\",\n\"version\": \"1.20\",\n\"fast\": \"true\"\n}\n")
			const header = "# Written by whorl. Edits are overwritten.\n"
			save("features", header+"whorl.node/meta.fast=true\nwhorl.node/meta.gone=1\n")
			save("conf.d/b.json", "{\n\"client\": {\"meta\": {\"city\": \"Zürich\", \"fast\": \"true\"}}\n}\n")
			save("conf.d/a.hcl", fmt.Sprintf(`client {
				  meta { version = "1.20" }
				  memory_total_mb = "2"
				}
				api { listen = "127.0.0.1:%d", token_file = "$HERE/token" }
				fleet { allow_rollouts = "true" }
				fingerprinter "lines" { command = ["/bin/cat", "$HERE/lines"] }
				fingerprinter "json" { command = ["/bin/cat", "$HERE/json"] }
				publish "nfd" { path = "$HERE/features", include = ["meta.fast"] }
				publish "kubernetes" { kubeconfig = "$HERE/kubeconfig" }
				publish "nomad" { address = %q, token_file = "$HERE/token", tls_ca_file = "$HERE/ca.pem" }
				`, port, server.URL))

			a := &agent{m.background("agent", "-config", m.path(ordinaryDirectory+"conf.d")), m.client()}
			a.logs("agent ready")
			a.expect("memory.totalbytes=2097152")
			for _, source := range []string{"meta", "lines", "json"} {
				a.expect(source+".city=Zürich", source+".version=1.20", source+".fast=true")
			}
			m.awaitFile(ordinaryDirectory+"features", header+"whorl.node/meta.fast=true\n")
			for _, sent := range []string{token, "Bearer " + token} {
				testenv.Eventually(t, sent+" arrives", func() bool { _, seen := tokens.Load(sent); return seen })
			}
			m.env = []string{"WHORL_TOKEN=" + token}
			m.spawn("get", "meta.city", "-address", fmt.Sprint("http://127.0.0.1:", port)).exits(0).prints("Zürich")

			m.whorl(0, "rollout", "apply", save("p.hcl", `package "p" {
				  version = "1.20"
				  budget  = "2"
				  selector { "meta.city" = "Zürich", "meta.fast" = "true" }
				  files { "été 1.conf" = "déjà\n" }
				  config { command = ["/bin/cp", "été 1.conf", "$HERE/installed"] }
				}
				`)).prints("p 1.20")
			m.awaitFile(ordinaryDirectory+"installed", "déjà\n")
		})
	}
}

func TestOrdinaryPasswordFiles(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	etcd := startEtcd(t, 1)
	for _, command := range []string{"user add root:sésame", "user grant-role root root", "auth enable"} {
		fleetEtcdctl(t, etcd[0].url, strings.Fields(command)...)
	}
	for name, form := range ordinaryForms() {
		m := newMachine(t)
		m.configure(fmt.Sprintf(`name = %q, fleet { %s, username = "root", password_file = %q }`,
			strings.ReplaceAll(name, " ", "-"), etcd.settings(), m.write(ordinaryDirectory+"password", form("sésame\n"))))
		a := m.start()
		testenv.Eventually(t, name+" has joined", func() bool { return a.node().Publishers["fleet"].State == "ok" })
		a.kill()
	}
}

func TestOrdinaryFormsThatAreAmbiguous(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	const settings = "datacenter = \"Zürich\"\n"
	for content, cause := range map[string]string{
		savedAsUTF16(binary.LittleEndian, settings):                "line 1 is not UTF-8",
		savedAsUTF16(binary.BigEndian, settings):                   "line 1 is not UTF-8",
		savedAsUTF16(binary.LittleEndian, "\ufeff"+settings) + "x": "a.hcl:2: ",
		"\ndatacenter = \"Z\xfcrich\"":                             "line 2 is not UTF-8",
		"datacenter = “dc1”":                                       "straight double quotes",
		"stale_after = 5":                                          "with its unit",
		"log_json = yes":                                           "text without quotes",
	} {
		m.spawn("validate", "-config", m.write("a.hcl", content)).exits(1).logs("a.hcl", cause)
	}

	m.write("latin1", "city=Z\xfcrich")
	m.write("comment", "rack=r1 # checked")
	m.configure(`fingerprinter "latin1" { command = ["/bin/cat", "$DIR/latin1"] }
		fingerprinter "comment" { command = ["/bin/cat", "$DIR/comment"] }`)
	m.whorl(0, "fingerprint").logs("line 1 is not UTF-8", "quote the value")

	m.write("token", "one\ntwo\n")
	m.configure(`api { listen = "127.0.0.1:4650", token_file = "$DIR/token" }`)
	m.whorl(1, "agent").logs("token: must hold exactly one line")
}
