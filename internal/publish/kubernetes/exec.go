package kubernetes

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"

	authv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/whorl-agent/whorl/internal/subprocess"
)

const (
	// execTimeout is shorter than a publisher's, so that the error names the plugin.
	execTimeout = 10 * time.Second

	execKind = "ExecCredential"
	// The two have the same fields.
	execV1, execV1beta1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
)

// execPlugin is a kubeconfig's credential plugin. client-go's own runner has no deadline and no output cap.
type execPlugin struct {
	argv []string
	// env is added to the agent's.
	env        []string
	apiVersion string
}

// credential is what a plugin printed.
type credential struct {
	token, cert, key string
	expires          time.Time // zero is never
}

// takeExecPlugin removes the plugin from config, so that client-go never runs it. It returns nil
// where there is none, or where the user also has fixed credentials, which win as they do in kubectl.
func takeExecPlugin(config *rest.Config) (*execPlugin, error) {
	provider := config.ExecProvider
	defer func() { config.ExecProvider = nil }()
	switch {
	case provider == nil, config.BearerToken != "", config.Username != "", len(config.CertData) > 0:
		return nil, nil
	case provider.APIVersion != execV1 && provider.APIVersion != execV1beta1:
		return nil, fmt.Errorf("its credential plugin has the apiVersion %q; write %q or %q", provider.APIVersion, execV1, execV1beta1)
	case provider.InteractiveMode == clientcmdapi.AlwaysExecInteractiveMode:
		return nil, errors.New("its credential plugin needs a terminal, and whorl has none; use a login that asks nothing, and set interactiveMode to Never")
	}
	var info authv1.ExecCredential
	info.APIVersion, info.Kind = provider.APIVersion, execKind
	if provider.ProvideClusterInfo {
		cluster, err := rest.ConfigToExecCluster(config)
		if err != nil {
			return nil, err
		}
		info.Spec.Cluster = &authv1.Cluster{}
		if err := authv1.Convert_clientauthentication_Cluster_To_v1_Cluster(cluster, info.Spec.Cluster, nil); err != nil {
			return nil, err
		}
	}
	text, err := json.Marshal(info)
	if err != nil {
		return nil, err
	}
	plugin := &execPlugin{argv: append([]string{provider.Command}, provider.Args...), apiVersion: provider.APIVersion}
	for _, variable := range provider.Env {
		plugin.env = append(plugin.env, variable.Name+"="+variable.Value)
	}
	plugin.env = append(plugin.env, "KUBERNETES_EXEC_INFO="+string(text))
	return plugin, nil
}

// run quotes neither the plugin's arguments nor anything that it printed, since any of them can hold a secret.
func (p *execPlugin) run(ctx context.Context) (*credential, error) {
	out, err := subprocess.Run(ctx, subprocess.Command{Argv: p.argv, Env: append(os.Environ(), p.env...), Timeout: execTimeout})
	if err != nil {
		return nil, p.failure(strings.TrimSuffix(err.Error(), ": "+subprocess.Tail(out.Stderr)))
	}
	var printed authv1.ExecCredential
	if json.Unmarshal(out.Stdout, &printed) != nil || printed.Kind != execKind || printed.APIVersion != p.apiVersion || printed.Status == nil {
		return nil, p.failure("printed no ExecCredential of " + p.apiVersion)
	}
	status := printed.Status
	c := &credential{token: status.Token, cert: status.ClientCertificateData, key: status.ClientKeyData}
	if status.ExpirationTimestamp != nil {
		c.expires = status.ExpirationTimestamp.Time
	}
	switch {
	case c.token+c.cert+c.key == "":
		return nil, p.failure("printed neither a token nor a certificate")
	case strings.ContainsFunc(c.token, unicode.IsControl):
		return nil, p.failure("printed a token with a line break or another control character")
	case c.cert+c.key != "":
		if _, err := tls.X509KeyPair([]byte(c.cert), []byte(c.key)); err != nil {
			return nil, p.failure("printed a certificate and a key that are not a valid pair")
		}
	}
	return c, nil
}

func (p *execPlugin) failure(cause string) error {
	return fmt.Errorf("the credential plugin %s: %s; to see why, use this kubeconfig with kubectl as whorl's user", p.argv[0], cause)
}
