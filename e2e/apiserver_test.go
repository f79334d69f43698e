package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const (
	kubeAddress    = "https://127.0.0.1:6443"
	kubeAdminToken = "secret-of-admin"
	// Both belong to the user "whorl", who starts with no rights.
	kubeToken     = "secret-one"
	kubeNextToken = "secret-two"
)

// kubeAPIServer is a real kube-apiserver on a fixed loopback port, so a test
// isolates itself first. It keeps its data across kill and start.
type kubeAPIServer struct {
	*process
	t      *testing.T
	caFile string
	args   []string
	client *http.Client
}

func startKubeAPIServer(t *testing.T, etcd etcdCluster) *kubeAPIServer {
	t.Helper()
	dir := t.TempDir()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	testenv.Must(t, err)
	keyFile := testenv.Write(t, filepath.Join(dir, "sa.key"),
		string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	tokenFile := testenv.Write(t, filepath.Join(dir, "tokens.csv"),
		kubeAdminToken+",admin,1,system:masters\n"+kubeToken+",whorl,2\n"+kubeNextToken+",whorl,2\n")
	k := &kubeAPIServer{t: t, caFile: filepath.Join(dir, "apiserver.crt"), args: []string{
		"--etcd-servers", strings.Join(etcd.endpoints(), ","), "--cert-dir", dir,
		"--bind-address", "127.0.0.1", "--secure-port", "6443", "--advertise-address", "127.0.0.1",
		"--endpoint-reconciler-type", "none", "--service-cluster-ip-range", "10.0.0.0/24",
		"--token-auth-file", tokenFile, "--authorization-mode", "RBAC", "--service-account-issuer", "test",
		"--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile,
	}}
	k.start()
	return k
}

func (k *kubeAPIServer) start() {
	k.t.Helper()
	k.process = startProcess(k.t, exec.Command(testenv.Program(k.t, "kube-apiserver"), k.args...))
	k.logs("Serving securely")
	ca, err := os.ReadFile(k.caFile)
	testenv.Must(k.t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	k.client = &http.Client{Timeout: testenv.WaitTimeout, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	testenv.Eventually(k.t, "kube-apiserver is ready", func() bool {
		status, _ := k.try(http.MethodGet, "/readyz", "")
		return status == http.StatusOK
	})
}

// try sends a request as the cluster's admin. A PATCH is a merge patch, as from `kubectl label`.
func (k *kubeAPIServer) try(method, path, body string) (status int, reply []byte) {
	k.t.Helper()
	request, err := http.NewRequestWithContext(k.t.Context(), method, kubeAddress+path, strings.NewReader(body))
	testenv.Must(k.t, err)
	request.Header.Set("Authorization", "Bearer "+kubeAdminToken)
	request.Header.Set("User-Agent", "admin")
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := k.client.Do(request)
	testenv.Must(k.t, err)
	defer response.Body.Close()
	reply, err = io.ReadAll(response.Body)
	testenv.Must(k.t, err)
	return response.StatusCode, reply
}

// do is try for a request that must succeed.
func (k *kubeAPIServer) do(method, path, body string) []byte {
	k.t.Helper()
	status, reply := k.try(method, path, body)
	if status/100 != 2 {
		k.t.Fatalf("%s %s: %d %s", method, path, status, reply)
	}
	return reply
}
