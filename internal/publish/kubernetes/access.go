package kubernetes

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/whorl-agent/whorl/internal/files"
)

const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// clusterAccess is an API server's address and credentials at one moment.
type clusterAccess struct {
	source     string // for messages
	kubeconfig []byte
	// config names no files. client-go would cache them, read them without bounds,
	// and log its failures to standard error.
	config *rest.Config
	// plugin is nil where the credentials are in files.
	plugin *execPlugin
}

// with returns the access with a plugin's credential.
func (a clusterAccess) with(c *credential) clusterAccess {
	if a.plugin != nil && c != nil {
		a.config = rest.CopyConfig(a.config)
		a.config.BearerToken, a.config.CertData, a.config.KeyData = c.token, []byte(c.cert), []byte(c.key)
	}
	return a
}

func (a clusterAccess) same(b clusterAccess) bool {
	return bytes.Equal(a.kubeconfig, b.kubeconfig) && a.config.BearerToken == b.config.BearerToken &&
		bytes.Equal(a.config.CAData, b.config.CAData) &&
		bytes.Equal(a.config.CertData, b.config.CertData) && bytes.Equal(a.config.KeyData, b.config.KeyData)
}

func loadClusterAccess(kubeconfig string) (access clusterAccess, err error) {
	if kubeconfig == "" {
		access.source = "the pod's service account"
		access.config, err = inClusterConfig()
	} else if access.kubeconfig, err = files.ReadText(kubeconfig); err == nil {
		access.source = kubeconfig
		access.config, err = parseKubeconfig(kubeconfig, access.kubeconfig)
	}
	if err != nil {
		return access, err
	}
	return access.withCredentials()
}

// withCredentials reads the files that the config names, and takes its plugin.
func (a clusterAccess) withCredentials() (clusterAccess, error) {
	a.config.UserAgent = fieldManager
	err := inlineCredentials(a.config)
	if err == nil {
		a.plugin, err = takeExecPlugin(a.config)
	}
	if err != nil {
		return a, fmt.Errorf("%s: %w", a.source, err)
	}
	return a, nil
}

// inClusterConfig is rest.InClusterConfig, except that one logs a missing CA file and goes on without it.
func inClusterConfig() (*rest.Config, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, errors.New(`whorl is not running in a pod; set kubeconfig in the publish "kubernetes" block`)
	}
	return &rest.Config{
		Host:            "https://" + net.JoinHostPort(host, port),
		BearerTokenFile: serviceAccountDir + "/token",
		TLSClientConfig: rest.TLSClientConfig{CAFile: serviceAccountDir + "/ca.crt"},
	}, nil
}

func parseKubeconfig(path string, text []byte) (*rest.Config, error) {
	file, err := decodeKubeconfig(path, text)
	if err != nil {
		return nil, err
	}
	return currentConfig(path, file)
}

func decodeKubeconfig(path string, text []byte) (*clientcmdapi.Config, error) {
	file, err := clientcmd.Load(text)
	if err != nil {
		// The parser's messages can quote the file, tokens included.
		var line int
		_, after, _ := strings.Cut(err.Error(), "yaml: line ")
		if _, err := fmt.Sscanf(after, "%d:", &line); err == nil {
			path = fmt.Sprintf("%s:%d", path, line)
		}
		return nil, fmt.Errorf("%s: is not a valid kubeconfig; `kubectl config view --kubeconfig FILE` says why", path)
	}
	// Paths in the file are relative to it.
	for _, cluster := range file.Clusters {
		cluster.LocationOfOrigin = path
	}
	for _, user := range file.AuthInfos {
		user.LocationOfOrigin = path
	}
	if err := clientcmd.ResolveLocalPaths(file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// currentConfig returns the config of a kubeconfig's current context.
func currentConfig(path string, file *clientcmdapi.Config) (*rest.Config, error) {
	// client-go opens these itself, and would wait on a FIFO or read a device without end.
	for _, named := range filesInUse(file) {
		if _, err := files.Read(named); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, fmt.Errorf("%s: selects no cluster; set its current-context", path)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	case config.AuthProvider != nil:
		return nil, fmt.Errorf("%s: whorl does not support auth-provider; give its user an exec plugin, a token, a tokenFile or a client certificate", path)
	}
	return config, nil
}

// filesInUse lists the files that the current context names, with "" for each that is not set.
func filesInUse(file *clientcmdapi.Config) (paths []string) {
	current := file.Contexts[file.CurrentContext]
	if current == nil {
		return nil
	}
	if cluster := file.Clusters[current.Cluster]; cluster != nil {
		paths = append(paths, cluster.CertificateAuthority)
	}
	if user := file.AuthInfos[current.AuthInfo]; user != nil {
		paths = append(paths, user.TokenFile, user.ClientCertificate, user.ClientKey)
	}
	return paths
}

func inlineCredentials(config *rest.Config) (err error) {
	if config.BearerTokenFile != "" {
		if config.BearerToken, err = files.ReadSecret(config.BearerTokenFile); err != nil {
			return err
		}
		config.BearerTokenFile = ""
	}
	inline := func(path *string, data *[]byte) (err error) {
		if *path != "" {
			*data, err = files.ReadText(*path)
			*path = ""
		}
		return err
	}
	for _, err := range []error{
		inline(&config.CAFile, &config.CAData),
		inline(&config.CertFile, &config.CertData),
		inline(&config.KeyFile, &config.KeyData),
	} {
		if err != nil {
			return err
		}
	}
	return nil
}
