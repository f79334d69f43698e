package worker

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func load(t testing.TB, text string) (Config, error) {
	return new(Config).Reread(testenv.Write(t, filepath.Join(t.TempDir(), "w.conf"), text))
}

func TestSettings(t *testing.T) {
	type labels = map[string]string
	const custom = "sources:\n  custom:\n    - name: a\n      labels: {mine: \"1\"}\n      matchFeatures:\n" +
		"        - feature: rule.matched\n          matchExpressions: [rdma.capable]\n"
	root := testenv.NFDMachine(t, "gpu-server")
	for _, c := range []struct {
		text     string
		want     labels
		warnings []string
	}{
		{"# nothing\n", labels{"pci-0302_10de.present": "true", "cpu-cpuid.AVX": "true", "cpu-cpuid.SSE": ""}, nil},
		{"core:\nsources:\n  pci:\n", labels{"pci-0302_10de.present": "true"}, nil},
		{"\ufeffcore:\r\n  labelSources: [all, -pci]\r\n", labels{"pci-0302_10de.present": "", "rdma.capable": "true"}, nil},
		{"core: {featureSources: [all, -pci]}", labels{"pci-0302_10de.present": "", "rdma.capable": "", "rack": "r12"}, nil},
		{"core: {sources: [local, disk], labelSources: [pci]}", labels{"pci-0302_10de.present": "", "rack": "r12"}, []string{`w.conf:1: the source "disk"`}},
		{`{"core": {"labelWhiteList": "^(gpu.count|rack)$"}}`, labels{"rack": "r12", "nvidia.com/gpu.count": "4", "memory-numa": ""}, nil},
		{"Sources: {PCI: {deviceclasswhitelist: [0302], deviceLabelFields: [device, vendor, slot]}}",
			labels{"pci-10de_2331.present": "true"}, []string{`"slot" is unknown`}},
		{"sources: {kernel: {configOpts: [A], configOpts: [HZ, KVM]}}", labels{"kernel-config.KVM": "true", "kernel-config.NO_HZ": ""}, nil},
		{"sources: {kernel: {kconfigFile: /boot/config-6.8.0-49-generic, configOpts: [HZ]}}", labels{"kernel-config.HZ": "250"}, nil},
		{"sources: {cpu: {cpuid: {attributeWhitelist: [SSE]}}}", labels{"cpu-cpuid.AVX": "", "cpu-cpuid.SSE": "true"}, nil},
		{"sources: {cpu: {cpuid: {attributeBlacklist: [AVX]}}}", labels{"cpu-cpuid.AVX": "", "cpu-cpuid.SSE": "true"}, nil},
		{"x: &v {deviceLabelFields: [vendor]}\nsources: {pci: {<<: *v}}", labels{"pci-10de.present": "true"}, []string{`w.conf:1: "x" is unknown`}},
		{custom, labels{"mine": "1"}, nil},
	} {
		t.Run(c.text, func(t *testing.T) {
			config, err := load(t, c.text)
			testenv.Must(t, err)
			plainX86(config).cache.processor.flags = []string{"AVX", "SSE"}
			checkLabels(t, read(t, root, config), c.want, c.warnings...)
		})
	}
}

func TestWithheldFeaturesStillGiveLabels(t *testing.T) {
	config, err := load(t, `core: {noPublishFeatures: [pci.device, "kernel.*"]}`)
	testenv.Must(t, err)
	m := read(t, testenv.NFDMachine(t, "gpu-server"), config)
	checkLabels(t, m, map[string]string{"pci-0302_10de.present": "true", "rdma.capable": "true"})
	if m.Features.Instances["pci.device"].Elements != nil || m.Features.Attributes["kernel.config"].Elements != nil || m.Features.Instances["usb.device"].Elements == nil {
		t.Errorf("features = %v", m.Features)
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"core:\n\tsleepInterval: 1s":                           "w.conf:2: found character that cannot start any token; indent with spaces, not tabs",
		"core:\n  sleepInterval: soon":                         `w.conf:2: sleepInterval: "soon" is not a duration; write`,
		"core:\n  labelWhiteList: '('":                         "w.conf:2: labelWhiteList: error parsing regexp",
		"sources:\n  pci:\n    deviceLabelFields: vendor":      "w.conf:3: a list is wanted here; write",
		"sources: [pci]":                                       "w.conf:1: settings are wanted here; write",
		"sources: &a {pci: *a}":                                "w.conf:1: anchor 'a' value contains itself",
		"sources:\n  custom:\n    - name: a\n      taints: []": "w.conf:4: ",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	if _, err := new(Config).Reread(filepath.Join(t.TempDir(), "absent")); err == nil {
		t.Error("a missing file gave the defaults")
	}
}

func TestHintsFollowTheSources(t *testing.T) {
	all := Hints("/host", Config{})
	if !all.Network || !slices.Contains(all.Subsystems, "pci") || !slices.Contains(all.Paths, "/host/"+customDir) {
		t.Errorf("by default: %+v", all)
	}
	config, err := load(t, "core: {featureSources: [local, usb], labelSources: [local], sleepInterval: 5s}")
	testenv.Must(t, err)
	if few := Hints("/host", config); few.Network || few.Interval != 5*time.Second ||
		!slices.Equal(few.Subsystems, []string{"usb"}) || !slices.Equal(few.Paths, []string{"/host/" + featuresDir}) {
		t.Errorf("with two sources: %+v", few)
	}
}

func FuzzUsersFiles(f *testing.F) {
	f.Add("x: &v [a]\nsources: {usb: {deviceLabelFields: *v}, custom: [{name: a}]}")
	f.Add("# +no-label\na=b\n# +expiry-time=2001-01-01T00:00:00Z\nc")
	f.Fuzz(func(t *testing.T, text string) {
		config, _ := load(t, text)
		read(t, testenv.Tree(t, map[string]string{featuresDir + "/a": "\n" + text}), config)
	})
}
