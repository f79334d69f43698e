package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	nfdSamples      = 21
	nfdTarget       = 100 // ms
	nfdMemoryTarget = 42  // MiB

	// nfdRoot is a tmpfs that ends with the benchmark's namespace, so no clean-up walks into its bind mounts.
	nfdRoot     = "/mnt"
	featureFile = nfdRoot + "/etc/kubernetes/node-feature-discovery/features.d/bench"

	rulesPath = "/apis/nfd.k8s-sigs.io/v1alpha1/nodefeaturerules"
	// ruleCRD is the least that the server accepts, so that the benchmark needs no Helm.
	ruleCRD = `{"metadata": {"name": "nodefeaturerules.nfd.k8s-sigs.io"}, "spec": {
  "group": "nfd.k8s-sigs.io", "scope": "Cluster", "names": {"kind": "NodeFeatureRule", "plural": "nodefeaturerules"},
  "versions": [{"name": "v1alpha1", "served": true, "storage": true,
    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`
)

func measureNFD(b *bench) error {
	k, err := startKubeAPIServer()
	if err != nil {
		return err
	}
	defer k.close()
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return err
	}
	if err := k.send(http.MethodPost, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", ruleCRD); err != nil {
		return err
	}
	if err := k.until(func() error { return k.send(http.MethodPost, rulesPath, ruleObject("old")) }); err != nil {
		return err
	}
	memory, err := b.idleMemoryWithNFD(k, s)
	if err != nil {
		return err
	}
	if err := mountNFDRoot(); err != nil {
		return err
	}
	defer func() { _ = syscall.Unmount(nfdRoot, syscall.MNT_DETACH) }()
	var files, rules samples
	for range nfdSamples {
		if err := b.timeNFDChanges(k, s, &files, &rules); err != nil {
			return err
		}
	}

	b.table("Measure", "whorl"+timeColumns, "Target", "Result")
	b.medianRow("A changed feature file to the label", files, nfdTarget)
	b.medianRow("A changed NodeFeatureRule to the label", rules, nfdTarget)
	const measure = "Idle resident memory with nfd and the Kubernetes publisher, MiB"
	b.table("Measure", "whorl", "Target", "Result")
	b.row(measure, fmt.Sprintf("%.1f", memory), fmt.Sprint("at most ", nfdMemoryTarget), b.judge(measure, memory <= nfdMemoryTarget))
	return nil
}

// ruleObject gives the label "rule" a value, on any machine.
func ruleObject(value string) string {
	return fmt.Sprintf(`{"apiVersion": "nfd.k8s-sigs.io/v1alpha1", "kind": "NodeFeatureRule", "metadata": {"name": "bench"}, "spec": {"rules": [
  {"name": "bench", "labels": {"rule": %q}, "matchFeatures": [{"feature": "kernel.version", "matchExpressions": {"full": {"op": "Exists"}}}]}]}}`, value)
}

// mountNFDRoot makes a root that is this machine, with a directory for feature files.
func mountNFDRoot() error {
	if err := syscall.Mount("tmpfs", nfdRoot, "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mounting a tmpfs on %s: %w", nfdRoot, err)
	}
	for _, dir := range []string{"/proc", "/sys", "/boot", "/lib/modules"} {
		if _, err := os.Stat(dir); err != nil {
			continue
		}
		if err := errors.Join(os.MkdirAll(nfdRoot+dir, 0o755), syscall.Mount(dir, nfdRoot+dir, "", syscall.MS_BIND|syscall.MS_REC, "")); err != nil {
			return fmt.Errorf("mounting %s under %s: %w", dir, nfdRoot, err)
		}
	}
	release, err := os.ReadFile("/etc/os-release")
	return errors.Join(err, os.MkdirAll(filepath.Dir(featureFile), 0o755), os.WriteFile(nfdRoot+"/etc/os-release", release, 0o644))
}

// nfdAgent is an agent that stands in for NFD, and a watch on its Node.
type nfdAgent struct {
	*process
	name string
	node *nodeWatch
}

// startNFDAgent returns once the rule's label is on a new Node.
func (b *bench) startNFDAgent(k *kubeAPIServer, s *site, root string) (*nfdAgent, error) {
	a := &nfdAgent{name: s.newName()}
	dir := filepath.Join(s.dir, a.name)
	config, err := s.whorlConfig(dir, fmt.Sprintf(`publish "kubernetes" { kubeconfig = %[1]q, node_name = %[2]q }
nfd { cluster_rules = true }`, k.kubeconfig, a.name))
	if err != nil {
		return nil, err
	}
	if a.node, err = k.addNode(a.name); err != nil {
		return nil, err
	}
	if a.process, err = launch(b.whorl, "agent", "-config", config, "-root", root); err != nil {
		return nil, err
	}
	return a, a.node.await(a.process, `"feature.node.kubernetes.io/rule":`)
}

func (a *nfdAgent) close() {
	a.kill()
	_ = a.node.Close()
}

// timeLabel times a change that gives a label the agent's name as its value.
func (a *nfdAgent) timeLabel(label string, change func() error) (time.Duration, error) {
	if err := a.settle(); err != nil {
		return 0, err
	}
	time.Sleep(changeGap)
	began := time.Now()
	if err := change(); err != nil {
		return 0, err
	}
	err := a.node.await(a.process, fmt.Sprintf(`"feature.node.kubernetes.io/%s":%q`, label, a.name))
	return time.Since(began), err
}

// timeNFDChanges uses a new agent and Node, so that no sample is damped as a flapping label would be.
func (b *bench) timeNFDChanges(k *kubeAPIServer, s *site, files, rules *samples) error {
	a, err := b.startNFDAgent(k, s, nfdRoot)
	if err != nil {
		return err
	}
	defer a.close()
	err = files.take(func() (time.Duration, error) {
		return a.timeLabel("file", func() error { return os.WriteFile(featureFile, []byte("file="+a.name+"\n"), 0o644) })
	})
	if err != nil {
		return err
	}
	return rules.take(func() (time.Duration, error) {
		return a.timeLabel("rule", func() error { return k.send(http.MethodPatch, rulesPath+"/bench", ruleObject(a.name)) })
	})
}

// idleMemoryWithNFD is in MiB, and is taken as in the section "idle".
func (b *bench) idleMemoryWithNFD(k *kubeAPIServer, s *site) (float64, error) {
	a, err := b.startNFDAgent(k, s, "/")
	if err != nil {
		return 0, err
	}
	defer a.close()
	time.Sleep(afterStart + idleWindow)
	resident, err := a.memory("VmRSS")
	return resident / (1 << 20), err
}
