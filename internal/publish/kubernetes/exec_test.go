package kubernetes

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// pluginCluster is a server that answers with the credentials that it was shown, and a kubeconfig whose plugin is a script.
type pluginCluster struct {
	t       *testing.T
	dir     string
	server  *httptest.Server
	revoked atomic.Value // a prefix of tokens
}

// newPluginCluster gives the script $n, the number of its run, and the function print, which takes a status.
func newPluginCluster(t *testing.T, script string) *pluginCluster {
	c := &pluginCluster{t: t, dir: t.TempDir()}
	c.revoked.Store("none")
	c.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		switch {
		case len(r.TLS.PeerCertificates) > 0:
			fmt.Fprint(w, "a certificate")
		case r.URL.Path == "/fail":
			http.Error(w, `{"message": "`+token+`"}`, http.StatusInternalServerError)
		case strings.HasPrefix(token, c.revoked.Load().(string)):
			w.WriteHeader(http.StatusUnauthorized)
		default:
			fmt.Fprint(w, token)
		}
	}))
	c.server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	c.server.StartTLS()
	t.Cleanup(c.server.Close)
	testenv.Write(t, c.dir+"/ca.crt", c.certificate())
	testenv.Executable(t, c.dir+"/bin/plugin", `#!/bin/sh
cd "$DIR"; echo >>runs; n=$(wc -l <runs)
print() { printf '{"apiVersion": "`+execV1beta1+`", "kind": "ExecCredential", "status": {%s}}' "$1"; }
`+script)
	c.writeKubeconfig("")
	return c
}

func (c *pluginCluster) certificate() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.server.Certificate().Raw}))
}

func (c *pluginCluster) writeKubeconfig(user string) {
	testenv.Write(c.t, c.dir+"/kubeconfig", kubeconfigText(
		fmt.Sprintf("server: %q, certificate-authority: ca.crt, extensions: [{name: client.authentication.k8s.io/exec, extension: {audience: a}}]", c.server.URL),
		fmt.Sprintf("exec: {apiVersion: %s, command: bin/plugin, args: [%s], env: [{name: DIR, value: %q}], provideClusterInfo: true}, %s", execV1beta1, kubeSecret, c.dir, user)))
}

// ask uses a new client, and returns the reply or the error.
func (c *pluginCluster) ask(ctx context.Context, path string) string {
	client := apiClient{kubeconfig: filepath.Join(c.dir, "kubeconfig")}
	defer client.Close()
	if err := client.connect(); err != nil {
		return err.Error()
	}
	reply, err := client.send(ctx, request{method: http.MethodGet, path: path})
	if err != nil {
		return err.Error()
	}
	return string(reply)
}

func (c *pluginCluster) expect(want string) {
	c.t.Helper()
	if got := c.ask(c.t.Context(), ""); !strings.Contains(got, want) {
		c.t.Errorf("got %q, want %q", got, want)
	}
}

func TestClientsShareACredentialUntilItIsRefused(t *testing.T) {
	c := newPluginCluster(t, `cat >input; echo "$KUBERNETES_EXEC_INFO" >info; print "\"token\": \"$1-$n\", \"expirationTimestamp\": \"2999-01-01T00:00:00Z\""`)
	together := func(want string) {
		var clients sync.WaitGroup
		for range 4 {
			clients.Go(func() { c.expect(want) })
		}
		clients.Wait()
	}
	together("hunter2-1")
	c.revoked.Store("hunter2-1")
	together("hunter2-2")
	if got := c.ask(t.Context(), "fail"); !strings.Contains(got, "(token)") {
		t.Errorf("the token shows in %q", got)
	}
	info := testenv.Read(t, c.dir+"/info")
	for _, want := range []string{`"interactive":false`, `"server":"` + c.server.URL, `"certificate-authority-data":"LS0t`, `"config":{"audience":"a"}`, execV1beta1} {
		if !strings.Contains(info, want) {
			t.Errorf("%s lacks %s", info, want)
		}
	}
	c.revoked.Store("hunter2")
	c.expect("logs in with access to the cluster")
	c.revoked.Store("none")
	c.expect("hunter2-3")
	c.writeKubeconfig("as: other")
	c.expect("hunter2-4")
	c.writeKubeconfig("token: fixed")
	c.expect("fixed")
}

func TestAnExpiredCredentialIsReplaced(t *testing.T) {
	c := newPluginCluster(t, `print "\"token\": \"t$n\", \"expirationTimestamp\": \"2001-01-01T00:00:00Z\""`)
	c.expect("t1")
	c.expect("t2")
}

func TestAPluginCanGiveACertificate(t *testing.T) {
	c := newPluginCluster(t, `print "$(cat status)"`)
	key, err := x509.MarshalPKCS8PrivateKey(c.server.TLS.Certificates[0].PrivateKey)
	testenv.Must(t, err)
	testenv.Write(t, c.dir+"/status", fmt.Sprintf(`"clientCertificateData": %q, "clientKeyData": %q`,
		c.certificate(), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	c.expect("a certificate")
}

func TestAFailingPluginShowsNoSecret(t *testing.T) {
	for script, want := range map[string]string{
		`echo $1; echo $1 >&2; exit 3`:    "exit status 3; to see why",
		`echo $1`:                         "printed no ExecCredential",
		`print '"token": "a"' | tr -d 1`:  "printed no ExecCredential",
		`print ''`:                        "neither a token nor a certificate",
		`print '"token": "hunter2\n"'`:    "line break",
		`print '"clientKeyData": "'$1'"'`: "not a valid pair",
		`yes $1 >&2`:                      "limit of 1 MiB",
	} {
		c := newPluginCluster(t, script)
		if got := c.ask(t.Context(), ""); !strings.HasPrefix(got, c.dir+"/kubeconfig: ") || !strings.Contains(got, want) || strings.Contains(got, kubeSecret) {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}

func TestAHungPluginHoldsNobodyWhoHasGivenUp(t *testing.T) {
	c := newPluginCluster(t, `[ $n != 1 ] || { echo $$ >new; mv new pid; sleep 600; }; print '"token": "later"'`)
	ctx, stop := context.WithCancel(t.Context())
	first := make(chan string)
	go func() { first <- c.ask(ctx, "") }()
	testenv.Eventually(t, "the plugin runs", func() bool { _, err := os.Stat(c.dir + "/pid"); return err == nil })
	gone, giveUp := context.WithCancel(t.Context())
	giveUp()
	if got := c.ask(gone, ""); !strings.Contains(got, "has not answered yet") {
		t.Error(got)
	}
	stop()
	if got := <-first; !strings.Contains(got, "canceled") || testenv.Alive(testenv.Read(t, c.dir+"/pid")) {
		t.Errorf("the plugin was not ended: %s", got)
	}
	c.expect("later")
}
