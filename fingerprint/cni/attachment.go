package cni

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/types/create"
	"github.com/containernetworking/cni/pkg/version"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/retry"
	"github.com/whorl-agent/whorl/internal/statefile"
	"github.com/whorl-agent/whorl/internal/subprocess"
)

// attachment is one ADD that still needs its DEL. It has a directory in state_dir, which
// is locked while a process works on it, so that any later agent can finish the job.
type attachment struct {
	dir  *os.File
	file *statefile.File[attachmentRecord]
	attachmentRecord
}

// attachmentRecord is all that a DEL needs, since the network's file may be gone by then.
type attachmentRecord struct {
	ContainerID string            `json:"container_id"`
	Network     string            `json:"network"`
	CNIVersion  string            `json:"cni_version"`
	Plugins     []json.RawMessage `json:"plugins"`
	Path        []string          `json:"path"`
	Targets     map[string]string `json:"targets,omitempty"` // of links under -root, by plugin

	Added   int              `json:"added"`            // how many plugins have succeeded
	Refused bool             `json:"refused"`          // the next one failed by itself
	Result  json.RawMessage  `json:"result,omitempty"` // of the last that succeeded
	Group   subprocess.Group `json:"group"`            // of the last that was started
}

func attachmentName(n network) string { return fmt.Sprintf("%.200s-%s", n.Name, n.digest()) }

func isAttachmentName(name string) bool {
	return regexp.MustCompile(`-[0-9a-f]{12}$`).MatchString(name)
}

// lockAttachment waits for the directory at path, and loads what an earlier test left there.
func lockAttachment(ctx context.Context, path string) (*attachment, error) {
	for {
		dir, err := tryLock(path)
		if err != nil {
			return nil, err
		}
		if dir != nil {
			a := &attachment{dir: dir, file: &statefile.File[attachmentRecord]{
				Path: filepath.Join(path, "attachment.json"), Format: 1, Log: hclog.NewNullLogger(),
			}}
			if a.attachmentRecord, err = a.file.Load(); err != nil {
				_ = dir.Close()
				return nil, err
			}
			return a, nil
		}
		if !retry.Sleep(ctx, 50*time.Millisecond) {
			return nil, fmt.Errorf("%s: is in use by another test", path)
		}
	}
}

// tryLock returns nil if another holds the directory, or has just removed it.
func tryLock(path string) (*os.File, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	// Its record names programs to run.
	var stat unix.Stat_t
	if unix.Fstat(int(dir.Fd()), &stat) != nil || int(stat.Uid) != os.Geteuid() || stat.Mode&0o022 != 0 {
		_ = dir.Close()
		return nil, fmt.Errorf("%s: another user can write in it", path)
	}
	if err = unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		held, _ := dir.Stat()
		if now, _ := os.Stat(path); os.SameFile(held, now) {
			return dir, nil
		}
	}
	_ = dir.Close()
	if err != nil && !errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("cannot lock %s: %w", path, err)
	}
	return nil, nil
}

func (a *attachment) needsDelete() bool { return a.ContainerID != "" }

// unlock removes the directory, unless a DEL is still due.
func (a *attachment) unlock() {
	if !a.needsDelete() {
		_ = os.RemoveAll(a.dir.Name())
	}
	_ = a.dir.Close()
}

// add returns why the network refused the namespace, or an error if whorl could not tell.
func (a *attachment) add(ctx context.Context, t target, ns scratchNetns) (reason string, err error) {
	list := t.runnable()
	record := attachmentRecord{
		ContainerID: "whorl-" + strings.ToLower(rand.Text()), Network: list.Name, CNIVersion: list.CNIVersion,
		Path: t.path, Targets: map[string]string{},
	}
	for _, plugin := range list.Plugins {
		record.Plugins = append(record.Plugins, plugin.Bytes)
	}
	for name, b := range t.binaries {
		if b.target != "" {
			record.Targets[name] = b.target
		}
	}
	if err := a.file.Save(record); err != nil {
		return "", err
	}
	a.attachmentRecord = record

	// A later save only makes the DEL more exact, so its failure does not end the test.
	runner := &pluginExec{binaries: t.binaries, tempDir: a.dir.Name()}
	runner.started = func(group subprocess.Group) {
		a.Group = group
		_ = a.file.Save(a.attachmentRecord)
	}
	runner.succeeded = func(stdout []byte) {
		if a.Added++; json.Valid(stdout) {
			a.Result = stdout
		}
		_ = a.file.Save(a.attachmentRecord)
	}
	_, err = libcni.NewCNIConfigWithCacheDir(a.Path, a.dir.Name(), runner).AddNetworkList(ctx, list, a.runtimeConf(ns))
	_, isPathError := errors.AsType[*os.PathError](err) // from libcni's cache in state_dir
	if err == nil || cannotSpawn(err) || isPathError && a.Added == len(a.Plugins) {
		return "", err
	}
	_, reported := errors.AsType[*types.Error](err)
	exit, exited := errors.AsType[*exec.ExitError](err)
	if a.Refused = reported || exited && exit.Exited(); a.Refused {
		_ = a.file.Save(a.attachmentRecord)
	}
	return a.describe(err, ns), nil
}

// delete runs every plugin's DEL, last first. Unlike libcni it goes on after a failure,
// since the address is freed last.
func (a *attachment) delete(ctx context.Context, ns scratchNetns) error {
	runner := &pluginExec{binaries: map[string]*binary{}, tempDir: a.dir.Name()}
	for name, target := range a.Targets {
		runner.binaries[name] = &binary{path: name, target: target}
	}
	var failure error
	for i, data := range slices.Backward(a.Plugins) {
		// A plugin that hangs gets only its share of the time.
		deadline, _ := ctx.Deadline()
		share, cancel := context.WithTimeoutCause(ctx, time.Until(deadline)/time.Duration(i+1), errors.New("no answer in time"))
		err := a.deletePlugin(share, runner, data, ns)
		cancel()
		// One that refused its ADD, or never got it, holds nothing. It may refuse DEL alike.
		if err != nil && (i < a.Added || i == a.Added && !a.Refused) {
			failure = cmp.Or(failure, err)
		}
	}
	if failure != nil {
		return errors.New(a.describe(failure, ns))
	}
	a.attachmentRecord = attachmentRecord{}
	return nil
}

func (a *attachment) deletePlugin(ctx context.Context, runner *pluginExec, data []byte, ns scratchNetns) error {
	plugin, err := libcni.NetworkPluginConfFromBytes(data)
	// libcni keeps a result only for a whole list that succeeded, and firewall needs it.
	if takesResult, _ := version.GreaterThanOrEqualTo(a.CNIVersion, "0.4.0"); err == nil && takesResult && a.Result != nil {
		plugin, err = libcni.InjectConf(plugin, map[string]any{"prevResult": a.Result})
	}
	if err != nil {
		return err
	}
	list := &libcni.NetworkConfigList{Name: a.Network, CNIVersion: a.CNIVersion, Plugins: []*libcni.PluginConfig{plugin}}
	return libcni.NewCNIConfigWithCacheDir(a.Path, a.dir.Name(), runner).DelNetworkList(ctx, list, a.runtimeConf(ns))
}

// deleteLeftover is delete for an attachment whose namespace is gone.
func (a *attachment) deleteLeftover(ctx context.Context) error {
	if !a.needsDelete() {
		return nil
	}
	// An IPAM plugin outlives a killed agent, and could take its address after the DEL.
	a.Group.End(ctx, time.Now().Add(time.Second))
	ns, err := newScratchNetns(a.addresses())
	if err != nil {
		return err
	}
	defer ns.Close()
	return a.delete(ctx, ns)
}

func (a *attachment) addresses() []*types100.IPConfig {
	result, err := create.CreateFromBytes(a.Result)
	if err != nil {
		return nil
	}
	current, err := types100.NewResultFromResult(result)
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(current.IPs, func(ip *types100.IPConfig) bool { return ip == nil })
}

func (a *attachment) runtimeConf(ns scratchNetns) *libcni.RuntimeConf {
	return &libcni.RuntimeConf{ContainerID: a.ContainerID, NetNS: ns.path(), IfName: scratchLink}
}

// describe leaves out what differs from one test to the next.
func (a *attachment) describe(err error, ns scratchNetns) string {
	return subprocess.Tail([]byte(strings.NewReplacer(a.ContainerID, "ID", ns.path(), "NETNS").Replace(err.Error())))
}
