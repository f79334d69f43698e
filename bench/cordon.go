package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cordonSamples = 21
	cordonTarget  = 250 // ms
)

func measureCordon(b *bench) error {
	k, err := startKubeAPIServer()
	if err != nil {
		return err
	}
	defer k.close()
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return err
	}
	took, err := repeat(cordonSamples, func() (time.Duration, error) { return b.timeCordon(k, s) })
	if err != nil {
		return err
	}
	b.table("Measure", "whorl"+timeColumns, "Target", "Result")
	b.medianRow("Xid in the kernel log to the taint, with the cap on", took, cordonTarget)
	return nil
}

// timeCordon uses a new agent, Node and group, so that each sample counts the group and
// creates its Lease, and none is damped as a flapping condition would be.
func (b *bench) timeCordon(k *kubeAPIServer, s *site) (time.Duration, error) {
	name := s.newName()
	node, err := k.addNode(name)
	if err != nil {
		return 0, err
	}
	defer node.Close()

	dir := filepath.Join(s.dir, name)
	log, err := makeGPURoot(dir + "/root")
	if err != nil {
		return 0, err
	}
	defer log.Close()
	config, err := s.whorlConfig(dir, fmt.Sprintf(`publish "kubernetes" { kubeconfig = %[1]q, node_name = %[2]q, cordon_group = %[2]q }
condition "GPUsHealthy" {
  require = gpu.healthy
  action  = "cordon"
}`, k.kubeconfig, name))
	if err != nil {
		return 0, err
	}
	w, err := launch("env", "PATH="+dir+"/root", b.whorl, "agent", "-config", config, "-root", dir+"/root")
	if err != nil {
		return 0, err
	}
	defer w.kill()
	if err := errors.Join(node.await(w, "WhorlPassing", "whorl.node/cordon-group", "whorl.node/gpu.healthy"), w.settle()); err != nil {
		return 0, err
	}
	time.Sleep(changeGap)

	began := time.Now()
	if _, err := log.WriteString("3,1,1,-;NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.\n"); err != nil {
		return 0, err
	}
	err = node.await(w, `"key":"whorl.node/unhealthy"`)
	return time.Since(began), err
}

// makeGPURoot makes a machine with one healthy GPU and its nvidia-smi, and returns its kernel log.
func makeGPURoot(root string) (*os.File, error) {
	card := root + "/sys/bus/pci/devices/0000:01:00.0"
	const smi = `#!/bin/sh
[ "$1" != -q ] || echo '<nvidia_smi_log><gpu id="00000000:01:00.0"><product_name>GPU</product_name></gpu></nvidia_smi_log>'
`
	err := errors.Join(
		os.MkdirAll(card, 0o755), os.WriteFile(card+"/vendor", []byte("0x10de"), 0o644), os.WriteFile(card+"/class", []byte("0x030200"), 0o644),
		os.WriteFile(root+"/nvidia-smi", []byte(smi), 0o755), os.Mkdir(root+"/dev", 0o755), unix.Mkfifo(root+"/dev/kmsg", 0o600))
	if err != nil {
		return nil, err
	}
	return os.OpenFile(root+"/dev/kmsg", os.O_RDWR, 0)
}
