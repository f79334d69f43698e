package main

import (
	"fmt"
	"os"
	"path/filepath"
)

// usualNetworks is how many CNI networks a site has, outside the growth tables.
const usualNetworks = 3

// site is the CNI directories that the agents of one measurement share.
type site struct {
	dir      string
	networks string
	cniPath  string
	serial   int
}

func (b *bench) newSite(networks int) (*site, error) {
	dir, err := os.MkdirTemp(scratch, "")
	if err != nil {
		return nil, err
	}
	// Deeper than the agents' own directories, so that writes there wake no watcher.
	s := &site{dir: dir, networks: filepath.Join(dir, "cni", "net.d"), cniPath: b.plugins}
	if err := os.MkdirAll(s.networks, 0o755); err != nil {
		return nil, err
	}
	return s, s.addNetworks(0, networks)
}

func (s *site) file(number int) string {
	return filepath.Join(s.networks, fmt.Sprintf("%04d.conflist", number))
}

func (s *site) addNetworks(from, to int) error {
	for number := from; number < to; number++ {
		if err := writeNetwork(s.file(number), fmt.Sprint("net", number)); err != nil {
			return err
		}
	}
	return nil
}

const newNamePrefix = "new"

// newName returns a network name that no agent has seen. Samples put it in the
// first file, so that the number of networks stays the same.
func (s *site) newName() string {
	s.serial++
	return fmt.Sprintf("%s%04d", newNamePrefix, s.serial)
}

func writeNetwork(path, name string) error {
	return os.WriteFile(path, fmt.Appendf(nil, `{
  "cniVersion": "1.0.0",
  "name": %q,
  "plugins": [
    {"type": "bridge", "bridge": "cni0", "ipam": {"type": "host-local", "subnet": "198.51.100.0/24"}},
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}
`, name), 0o644)
}

// config writes an agent's config: the site's directories, and its own settings.
func (s *site) config(agentDir, settings string) (string, error) {
	if err := os.MkdirAll(agentDir, 0o755); err != nil {
		return "", err
	}
	path := filepath.Join(agentDir, "agent.hcl")
	text := fmt.Sprintf("client {\n  cni_config_dir = %q\n  cni_path = %q\n}\n%s\n", s.networks, s.cniPath, settings)
	return path, os.WriteFile(path, []byte(text), 0o644)
}

// whorlConfig is [site.config] for an agent that keeps its state and its socket in its own directory.
func (s *site) whorlConfig(agentDir, settings string) (string, error) {
	return s.config(agentDir, fmt.Sprintf("state_dir = %q\nrun_dir = %q\n%s", agentDir+"/state", agentDir+"/run", settings))
}

type fact struct{ key, value string }

func networkReady(name string) fact { return fact{"cni.network." + name + ".ready", "true"} }
