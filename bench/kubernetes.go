package main

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	kubeAddress = "https://127.0.0.1:6443"
	kubeToken   = "bench"
)

// kubeAPIServer is a real kube-apiserver on one etcd member.
type kubeAPIServer struct {
	*process
	etcd       etcdCluster
	kubeconfig string
	web        *http.Client
}

func startKubeAPIServer() (*kubeAPIServer, error) {
	dir, err := os.MkdirTemp(scratch, "")
	if err != nil {
		return nil, err
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	k := &kubeAPIServer{kubeconfig: dir + "/kubeconfig"}
	err = errors.Join(
		os.WriteFile(dir+"/sa.key", pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}), 0o600),
		os.WriteFile(dir+"/tokens.csv", []byte(kubeToken+",bench,1\n"), 0o600),
		os.WriteFile(k.kubeconfig, fmt.Appendf(nil, `current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, certificate-authority: apiserver.crt}}]
users: [{name: u, user: {token: %q}}]`, kubeAddress, kubeToken), 0o600))
	if err != nil {
		return nil, err
	}
	if k.etcd, err = startEtcd(1); err != nil {
		return nil, err
	}
	k.process, err = launch("kube-apiserver", "--etcd-servers", k.etcd.endpoints[0], "--cert-dir", dir,
		"--bind-address", "127.0.0.1", "--secure-port", "6443", "--advertise-address", "127.0.0.1",
		"--endpoint-reconciler-type", "none", "--service-cluster-ip-range", "10.0.0.0/24",
		"--token-auth-file", dir+"/tokens.csv", "--service-account-issuer", "bench",
		"--service-account-key-file", dir+"/sa.key", "--service-account-signing-key-file", dir+"/sa.key")
	if err != nil {
		return nil, err
	}
	return k, k.until(func() error {
		time.Sleep(changeGap)
		// The server writes its certificate as it starts.
		ca, err := os.ReadFile(dir + "/apiserver.crt")
		if err != nil {
			return err
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(ca)
		k.web = &http.Client{Timeout: waitTimeout, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
		return k.send(http.MethodGet, "/readyz", "")
	})
}

func (k *kubeAPIServer) close() {
	k.kill()
	k.etcd.kill()
}

// open returns the body of a reply that tells of success.
func (k *kubeAPIServer) open(method, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequest(method, kubeAddress+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+kubeToken)
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := k.web.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		return nil, errors.Join(fmt.Errorf("%s answered %s", path, response.Status), response.Body.Close())
	}
	return response.Body, nil
}

func (k *kubeAPIServer) send(method, path, body string) error {
	reply, err := k.open(method, path, body)
	if err != nil {
		return err
	}
	return reply.Close()
}

// nodeWatch is the versions of one Node.
type nodeWatch struct {
	io.Closer
	versions *bufio.Scanner
}

// addNode registers a Node, and watches it.
func (k *kubeAPIServer) addNode(name string) (*nodeWatch, error) {
	if err := k.send(http.MethodPost, "/api/v1/nodes", fmt.Sprintf(`{"metadata": {"name": %q}}`, name)); err != nil {
		return nil, err
	}
	// Version 0 starts from the server's cache as it is, and does not wait for that to catch up with etcd.
	changes, err := k.open(http.MethodGet, "/api/v1/nodes?watch=true&resourceVersion=0&fieldSelector=metadata.name="+name, "")
	if err != nil {
		return nil, err
	}
	return &nodeWatch{changes, bufio.NewScanner(changes)}, nil
}

// await waits for a version, written by the agent, whose JSON has all the texts.
func (n *nodeWatch) await(agent *process, texts ...string) error {
	for n.versions.Scan() {
		if strings.HasPrefix(n.versions.Text(), `{"type":"ERROR"`) {
			return fmt.Errorf("the watch on the Node failed: %s", n.versions.Text())
		}
		if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(n.versions.Text(), text) }) {
			return nil
		}
	}
	return agent.explain(fmt.Errorf("waiting for %q on the Node: %w", texts, cmp.Or(n.versions.Err(), io.EOF)))
}
