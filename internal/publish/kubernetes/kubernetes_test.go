package kubernetes

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/reconcile"
	"github.com/whorl-agent/whorl/internal/testenv"
)

const kubeSecret = "hunter2"

// kubernetesAgainst stands a handler in for the API server, for answers that a real one does not give on demand.
func kubernetesAgainst(t *testing.T, handler http.HandlerFunc) *kubernetesTarget {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	dir := testenv.Tree(t, map[string]string{
		"ca.crt":     string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
		"kubeconfig": kubeconfigText(fmt.Sprintf("server: %q, certificate-authority: ca.crt", server.URL), "token: "+kubeSecret),
	})
	k := newKubernetes(block{Kubeconfig: filepath.Join(dir, "kubeconfig"), NodeName: "n1"}).(*kubernetesTarget)
	t.Cleanup(k.Close)
	return k
}

func kubeconfigText(cluster, user string) string {
	return fmt.Sprintf(`current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {%s}}]
users: [{name: u, user: {%s}}]`, cluster, user)
}

func TestKubernetesRefusals(t *testing.T) {
	for status, want := range map[int]string{
		http.StatusOK:                  "did not answer with a Node",
		http.StatusFound:               "302 Found",
		http.StatusNotFound:            "check that it is a Kubernetes API server",
		http.StatusTooManyRequests:     "the API server is busy",
		http.StatusInternalServerError: "no (token) here",
	} {
		_, err := kubernetesAgainst(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "7")
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			fmt.Fprintf(w, `{"message": "no %s here"}`, kubeSecret)
		}).Held(t.Context())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), kubeSecret) {
			t.Errorf("%d: got %v, want %q", status, err, want)
		}
		if asked, _ := errors.AsType[reconcile.RetryAfter](err); status == http.StatusTooManyRequests && asked.Wait != 7*time.Second {
			t.Errorf("429 waits %s", asked.Wait)
		}
	}
}

func TestKubernetesAdviceFitsTheCause(t *testing.T) {
	const denied = `nodes "n1" is forbidden: User "u" cannot get resource "nodes" in API group "" at the cluster scope`
	for _, c := range []struct {
		status          int
		message, ending string
	}{
		{403, denied, `the verbs "get" and "patch" on "nodes"`},
		{403, denied + ": node 'n2' cannot read 'n1', only its own Node object", "set node_name to that of the kubelet whose credentials these are"},
		{403, `nodes "n1" is forbidden: is not allowed to modify labels: a.k8s.io/b`, "or give whorl credentials of its own"},
		{403, `nodes "n1" is forbidden: a policy's own words`, "a policy's own words"},
		{409, `Operation cannot be fulfilled on nodes "n1": uid mismatch`, "will be read again"},
		{422, `Node "n1" is invalid: metadata.uid: Invalid value: "old": field is immutable`, "will be read again"},
		{422, `nodes "n1" is forbidden: a policy's own words`, "a policy's own words"},
		{413, "Request entity too large: limit is 3145728", "narrow include"},
		{500, "etcdserver: request is too large", "narrow include"},
		{500, "rpc error: code = ResourceExhausted desc = trying to send message larger than max (2795996 vs. 2097152)", "narrow include"},
	} {
		_, err := kubernetesAgainst(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			fmt.Fprintf(w, `{"message": %q}`, c.message)
		}).Held(t.Context())
		if !strings.HasSuffix(fmt.Sprint(err), c.ending) {
			t.Errorf("got %v, want it to end in %q", err, c.ending)
		}
	}
}

// A text that changes is logged again at every retry.
func TestKubernetesWordsAnExpiredCertificateOneWay(t *testing.T) {
	expired := x509.CertificateInvalidError{Reason: x509.Expired, Detail: "current time 12:34:56 is after"}
	client := apiClient{server: &url.URL{Host: "api:6443"}}
	got := client.unreachable(&url.Error{Err: &tls.CertificateVerificationError{Err: expired}}).Error()
	if !strings.Contains(got, "has expired") || strings.Contains(got, "12:34:56") {
		t.Error(got)
	}
}

func TestKubernetesGuardsItsWrite(t *testing.T) {
	written := make(chan nodeMetadata, 2)
	k := kubernetesAgainst(t, func(w http.ResponseWriter, r *http.Request) {
		var node nodeObject
		if r.Method == http.MethodPatch && r.URL.RawQuery == "fieldManager=whorl" && json.NewDecoder(r.Body).Decode(&node) == nil {
			written <- node.Metadata
		}
		fmt.Fprint(w, `{"metadata": {"uid": "u1", "labels": {"shared": "1", "unmanaged": "1"}, "managedFields": [
			{"manager": "whorl", "operation": "Apply", "fieldsV1": {"f:metadata": {"f:labels": {"f:shared": {}}}}},
			{"manager": "helm", "operation": "Apply", "fieldsV1": {"f:metadata": {"f:labels": {"f:shared": {}}}}}]}}`)
	})
	held, err := k.Held(t.Context())
	testenv.Must(t, err)
	err = k.Write(t.Context(), held, map[string]string{"shared": "2", "unmanaged": "2", "new": "2"})
	if err == nil || !strings.Contains(err.Error(), `shared (set by "helm"), unmanaged (set by "unknown")`) {
		t.Errorf("write = %v", err)
	}
	if len(written) != 1 {
		t.Fatalf("%d writes without force", len(written))
	}
	if got := <-written; got.UID != "u1" || len(got.Labels) != 1 || got.Labels["new"] != "2" {
		t.Errorf("wrote %+v", got)
	}
}

func TestBadKubeconfigsNeverShowTheToken(t *testing.T) {
	const cluster = `server: "https://127.0.0.1:1"`
	for text, want := range map[string]string{
		"":                              "selects no cluster",
		"users:\n- token: hunter2\n\tx": "kubeconfig:",
		"token: *hunter2":               "is not a valid kubeconfig",
		"users: [{name: u, user: {token: hunter2}}, {name: u}]":                                        "is not a valid kubeconfig",
		kubeconfigText(cluster, "tokenFile: missing"):                                                  "missing: no such file",
		kubeconfigText(cluster, "exec: {command: x, apiVersion: v, interactiveMode: Never}"):           `has the apiVersion "v"`,
		kubeconfigText(cluster, "exec: {command: x, interactiveMode: Always, apiVersion: "+execV1+"}"): "needs a terminal",
		kubeconfigText(cluster, "auth-provider: {name: oidc, config: {id-token: hunter2}}"):            "does not support auth-provider",
	} {
		path := testenv.Write(t, filepath.Join(t.TempDir(), "kubeconfig"), text)
		_, err := loadClusterAccess(path)
		if err == nil || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), kubeSecret) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
