package setting

import "path/filepath"

// DefaultCNIDirs returns the defaults of cni_config_dir and cni_path under root. Those
// for Nomad offer no network that Nomad cannot load.
func DefaultCNIDirs(root string, forNomad bool) (configDirs, path []string) {
	configDirs = []string{filepath.Join(root, "/opt/cni/config")}
	path = []string{filepath.Join(root, "/opt/cni/bin"), filepath.Join(root, "/usr/libexec/cni")}
	if forNomad {
		return configDirs, path
	}
	return append(configDirs, filepath.Join(root, "/etc/cni/net.d")), append(path, filepath.Join(root, "/usr/lib/cni"))
}
