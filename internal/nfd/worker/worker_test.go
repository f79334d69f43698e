package worker

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// plainX86 stands in for the CPUID instruction, whose answers the corpus leaves out.
func plainX86(c Config) Config {
	c.cache.processor = &processor{x86: true, rdt: map[string]string{}, security: map[string]string{}}
	return c
}

func read(t *testing.T, root string, c Config) Machine {
	t.Helper()
	m, err := Read(t.Context(), root, "node", c)
	testenv.Must(t, err)
	return m
}

func recorded[T any](t *testing.T, dir, name string) (value T) {
	t.Helper()
	testenv.Must(t, json.Unmarshal([]byte(testenv.Read(t, testenv.Shared(t, "corpus", "nfd", dir, name+".json"))), &value))
	return value
}

func TestCorpus(t *testing.T) {
	ignored := strings.Fields(testenv.Read(t, testenv.Shared(t, "corpus", "nfd", "expected", "IGNORE")))
	configs := map[string]string{"default": "", "gpu-operator": testenv.Shared(t, "corpus", "nfd", "worker", "gpu-operator.conf")}
	for _, name := range []string{"gpu-server", "homelab", "intel-server"} {
		root := testenv.NFDMachine(t, name)
		for variant, file := range configs {
			t.Run(name+"/"+variant, func(t *testing.T) {
				c, err := new(Config).Reread(file)
				testenv.Must(t, err)
				m, err := Read(t.Context(), root, name, plainX86(c))
				testenv.Must(t, err)

				delete(m.Features.Flags, "cpu.cpuid")
				delete(m.Features.Attributes, "cpu.rdt")
				delete(m.Features.Attributes, "cpu.sst")
				if diff := cmp.Diff(recorded[nfd.Features](t, "features", name), m.Features); diff != "" {
					t.Errorf("features (-NFD +whorl):\n%s", diff)
				}

				// The master adds the default prefix, and refuses Kubernetes' own.
				onNode := map[string]string{}
				for label, value := range m.Labels {
					if !strings.Contains(label, "/") {
						label = labelPrefix + label
						if _, taken := m.Labels[label]; taken {
							continue
						}
					}
					onNode[label] = value
				}
				maps.DeleteFunc(onNode, func(label, _ string) bool {
					return strings.HasPrefix(label, "kubernetes.io/") || strings.HasPrefix(label, "node-role.") ||
						slices.ContainsFunc(ignored, func(glob string) bool { is, _ := path.Match(glob, label); return is })
				})
				if diff := cmp.Diff(recorded[nfd.Outputs](t, "expected", name+"."+variant).Labels, onNode); diff != "" {
					t.Errorf("labels (-NFD +whorl):\n%s", diff)
				}
			})
		}
	}
}

// checkLabels takes names without the default prefix too. "" is for one that is absent.
func checkLabels(t *testing.T, m Machine, want map[string]string, warnings ...string) {
	t.Helper()
	labels := map[string]string{}
	for name, value := range m.Labels {
		labels[strings.TrimPrefix(name, labelPrefix)] = value
	}
	testenv.CheckResult(t, fingerprint.Result{Facts: labels, Warnings: m.Warnings}, want, warnings...)
}

func TestAnIOErrorLosesNoLabel(t *testing.T) {
	for _, file := range []string{"sys/bus/pci/devices/0000:01:00.0/vendor", "proc/modules", "sys/block/nvme0n1/queue/rotational"} {
		root := testenv.NFDMachine(t, "gpu-server")
		testenv.Must(t, os.Remove(filepath.Join(root, file)))
		// A process's memory at address 0 cannot be read.
		testenv.Must(t, os.Symlink("/proc/self/mem", filepath.Join(root, file)))
		if _, err := Read(t.Context(), root, "node", Config{}); !errors.Is(err, unix.EIO) || !strings.Contains(err.Error(), file) {
			t.Errorf("%s: got %v", file, err)
		}
	}
}

func TestRunningOutOfDescriptorsLosesNoLabel(t *testing.T) {
	root := testenv.Tree(t, map[string]string{featuresDir + "/a": "a"})
	var limit unix.Rlimit
	testenv.Must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	testenv.Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
	_, err := Read(t.Context(), root, "node", Config{})
	testenv.Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
	if !errors.Is(err, unix.EMFILE) {
		t.Errorf("got %v", err)
	}
}

func TestALastingFaultCostsOnlyItsFile(t *testing.T) {
	root := testenv.Tree(t, map[string]string{
		featuresDir + "/big": "big\n" + strings.Repeat("#", maxFeatureFileSize), featuresDir + "/loop": "-> loop",
		featuresDir + "/gone": "-> missing", featuresDir + "/linked": "-> /opt/labels", "opt/labels": "\ufeffa=1\r\nb=x y\r\n",
	})
	testenv.Must(t, unix.Mkfifo(filepath.Join(root, featuresDir, "fifo"), 0o600))
	checkLabels(t, read(t, root, Config{}), map[string]string{"a": "1", "b": "", "big": ""},
		"big: is skipped", "linked:2: label b is dropped", "loop: too many levels")
}

func TestTheNextExpiryAsksForARead(t *testing.T) {
	at := func(after time.Duration) string {
		return "# +expiry-time=" + time.Now().Add(after).Format(time.RFC3339) + "\n"
	}
	m := read(t, testenv.Tree(t, map[string]string{
		featuresDir + "/a": at(3*time.Hour) + "late\n" + at(-time.Hour) + "gone\n" + at(time.Minute),
		featuresDir + "/b": at(2*time.Hour) + "soon\n",
	}), Config{})
	checkLabels(t, m, map[string]string{"late": "true", "soon": "true", "gone": ""})
	if m.RecheckAfter <= time.Hour || m.RecheckAfter > 2*time.Hour {
		t.Errorf("RecheckAfter = %v", m.RecheckAfter)
	}
}

func TestAFileThatIsWrittenInPlaceKeepsItsLabels(t *testing.T) {
	root, c := testenv.Tree(t, map[string]string{featuresDir + "/a": "a=1"}), defaults()
	read(t, root, c)
	file := testenv.Write(t, filepath.Join(root, featuresDir, "a"), "")
	info, err := os.Stat(file)
	testenv.Must(t, err)
	for after, want := range []string{"1", ""} {
		r := &reading{tree: files.NewTree(root), config: c, now: info.ModTime().Add(time.Duration(after) * emptyGrace)}
		r.Features = nfd.NewFeatures()
		if readLocal(r); localLabels(r)["a"] != want || (r.RecheckAfter > 0) != (want != "") {
			t.Errorf("after %d s: %q, RecheckAfter = %v", after, localLabels(r), r.RecheckAfter)
		}
	}
}

func TestWhatIsKeptFollowsTheDevices(t *testing.T) {
	root, c := testenv.NFDMachine(t, "gpu-server"), defaults()
	c.cache.isSysfs = func(*reading) bool { return true }
	read(t, root, c)
	const link = "sys/bus/pci/devices/0000:61:00.0"
	testenv.Write(t, filepath.Join(root, link, "class"), "0x030200\n")
	testenv.Write(t, filepath.Join(root, link, "vendor"), "0x1002\n")
	testenv.Must(t, os.RemoveAll(filepath.Join(root, "sys/devices/system/cpu/cpu1/topology")))
	checkLabels(t, read(t, root, c), map[string]string{"pci-0302_1002.present": "", "cpu-hardware_multithreading": "true"})

	// Another function takes the address, and a CPU goes offline.
	target, err := os.Readlink(filepath.Join(root, link))
	testenv.Must(t, err)
	testenv.Must(t, os.Symlink(target, filepath.Join(root, "new")))
	testenv.Must(t, os.Rename(filepath.Join(root, "new"), filepath.Join(root, link)))
	testenv.Write(t, filepath.Join(root, "sys/devices/system/cpu/online"), "0,2-7\n")
	checkLabels(t, read(t, root, c), map[string]string{"pci-0302_1002.present": "true", "cpu-hardware_multithreading": ""})

	testenv.Write(t, filepath.Join(root, link, "vendor"), "0x1003\n")
	c.cache.since = c.cache.since.Add(-2 * maxAge)
	checkLabels(t, read(t, root, c), map[string]string{"pci-0302_1003.present": "true"})
}

func TestKernelVersions(t *testing.T) {
	for release, want := range map[string]map[string]string{
		"6.12.41+deb13-amd64": {"full": "6.12.41_deb13-amd64"},
		"5.15.167.4-wsl":      {"full": "5.15.167.4-wsl"},
		"6.1+":                {"full": "6.1", "major": "6", "minor": "1", "revision": ""},
	} {
		if got := kernelVersion(release); !maps.Equal(got, want) {
			t.Errorf("%s: got %q", release, got)
		}
	}
}
