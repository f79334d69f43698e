package kubernetes

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/whorl-agent/whorl/internal/files"
)

// callersAccess finds the cluster as kubectl does, but never guesses at localhost:8080. It merges
// the files itself, since client-go reads them without bounds, and its errors can quote a token.
func callersAccess() (access clusterAccess, err error) {
	paths := slices.DeleteFunc(clientcmd.NewDefaultClientConfigLoadingRules().GetLoadingPrecedence(), func(path string) bool { return path == "" })
	merged := clientcmdapi.NewConfig()
	var found []string
	// The first file to set a name wins.
	for _, path := range slices.Backward(paths) {
		text, err := files.ReadText(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return access, err
		}
		file, err := decodeKubeconfig(path, text)
		if err != nil {
			return access, err
		}
		maps.Copy(merged.Clusters, file.Clusters)
		maps.Copy(merged.AuthInfos, file.AuthInfos)
		maps.Copy(merged.Contexts, file.Contexts)
		merged.CurrentContext = cmp.Or(file.CurrentContext, merged.CurrentContext)
		found, access.kubeconfig = slices.Insert(found, 0, path), append(access.kubeconfig, text...)
	}
	switch {
	case len(found) > 0:
	case os.Getenv("KUBERNETES_SERVICE_HOST") != "":
		return loadClusterAccess("")
	default:
		return access, fmt.Errorf("there is no kubeconfig at %s; set KUBECONFIG", strings.Join(paths, " or "))
	}
	access.source = strings.Join(found, ":")
	if access.config, err = currentConfig(access.source, merged); err != nil {
		return access, err
	}
	return access.withCredentials()
}
