package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const helmSeamless = "seamlessUpgrades.enabled=true"

// helmRelease is the chart's objects by kind. Any further one of a kind is at KIND/NAME.
type helmRelease map[string]json.RawMessage

type helmProbe struct{ Exec struct{ Command []string } }

type helmContainer struct {
	Image   string
	Command []string
	Ports   []json.RawMessage
	Env     []struct {
		Name, Value string
		ValueFrom   struct{ FieldRef struct{ FieldPath string } }
	}
	VolumeMounts []struct {
		Name, MountPath string
		ReadOnly        bool
	}
	SecurityContext                             struct{ Privileged bool }
	StartupProbe, ReadinessProbe, LivenessProbe helmProbe
}

type helmDaemonSet struct {
	UpdateStrategy json.RawMessage
	Template       struct {
		Metadata struct{ Annotations map[string]string }
		Spec     struct {
			HostNetwork, AutomountServiceAccountToken bool
			Containers                                []helmContainer
			Tolerations                               []struct{ Key, Operator string }
			Volumes                                   []struct {
				Name     string
				HostPath struct{ Path string }
			}
		}
	}
}

func helm(t *testing.T, verb string, args ...string) *process {
	t.Helper()
	chart := filepath.Join(testenv.Repo(), "packaging/helm/whorl")
	cmd := exec.Command(testenv.Program(t, "helm"), append([]string{verb, chart, "--namespace", "default", "--kube-version", "1.34.0"}, args...)...)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	return startProcess(t, cmd)
}

// renderChart lints and renders the chart with these flags.
func renderChart(t *testing.T, flags ...string) helmRelease {
	t.Helper()
	lint := helm(t, "lint", append(flags, "--strict")...)
	text := helm(t, "template", flags...).exits(0).stdout.String()
	lint.exits(0)
	release := helmRelease{}
	for documents := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var object json.RawMessage
		err := documents.Decode(&object)
		if errors.Is(err, io.EOF) {
			return release
		}
		testenv.Must(t, err)
		head := helmDecode[helmObject](t, object)
		key := head.Kind
		if release[key] != nil {
			key += "/" + head.Metadata.Name
		}
		release[key] = object
	}
}

type helmObject struct {
	Kind     string
	Metadata struct{ Name, Namespace string }
}

func helmDecode[T any](t *testing.T, object []byte) (value T) {
	t.Helper()
	testenv.Must(t, json.Unmarshal(object, &value))
	return value
}

func (r helmRelease) daemonSet(t *testing.T) helmDaemonSet {
	return helmDecode[struct{ Spec helmDaemonSet }](t, r["DaemonSet"]).Spec
}

func (r helmRelease) config(t *testing.T) map[string]string {
	return helmDecode[struct{ Data map[string]string }](t, r["ConfigMap"]).Data
}

// environment fills the downward API from fields.
func (c helmContainer) environment(fields map[string]string) []string {
	var env []string
	for _, variable := range c.Env {
		env = append(env, variable.Name+"="+variable.Value+fields[variable.ValueFrom.FieldRef.FieldPath])
	}
	return env
}

// helmStrategy is a user's updateStrategy and what it gives with the switch off and
// on: OnDelete, "maxSurge maxUnavailable", or "!" and a part of the refusal.
type helmStrategy struct{ user, off, on string }

func helmStrategies() []helmStrategy {
	const pair, amount = "!exactly one of them to be 0. Set both", "!give a count of nodes, or a percentage"
	return []helmStrategy{
		{`{}`, "0 1", "1 0"},
		{`{"type": "RollingUpdate", "rollingUpdate": {"maxSurge": null}}`, "0 1", "1 0"},
		{`{"type": "OnDelete", "rollingUpdate": {"maxSurge": 3}}`, "OnDelete", "OnDelete"},
		{`{"rollingUpdate": {"maxSurge": 0}}`, "0 1", pair},
		{`{"rollingUpdate": {"maxSurge": "25%"}}`, pair, `"25%" 0`},
		{`{"rollingUpdate": {"maxUnavailable": "0%"}}`, pair, `1 "0%"`},
		{`{"rollingUpdate": {"maxUnavailable": "3"}}`, "0 3", pair},
		{`{"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 2}}`, "0 2", "0 2"},
		{`{"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}}`, "2 0", "2 0"},
		{`{"rollingUpdate": {"maxSurge": "101%"}}`, amount, amount},
		{`{"rollingUpdate": {"maxUnavailable": -1}}`, amount, amount},
	}
}

// checkStrategies hands each release that renders to accept.
func checkStrategies(t *testing.T, accept func(helmRelease)) {
	for _, strategy := range helmStrategies() {
		for seamless, want := range map[bool]string{false: strategy.off, true: strategy.on} {
			flags := []string{"--set-json", "updateStrategy=" + strategy.user, "--set", fmt.Sprint("seamlessUpgrades.enabled=", seamless)}
			if cause, refused := strings.CutPrefix(want, "!"); refused {
				helm(t, "template", flags...).exits(1).logs(cause)
				continue
			}
			if surge, unavailable, rolling := strings.Cut(want, " "); rolling {
				want = fmt.Sprintf(`{"rollingUpdate":{"maxSurge":%s,"maxUnavailable":%s},"type":"RollingUpdate"}`, surge, unavailable)
			} else {
				want = `{"type":"OnDelete"}`
			}
			release := renderChart(t, flags...)
			set := release.daemonSet(t)
			if got := string(set.UpdateStrategy); got != want {
				t.Errorf("%s gives %s, want %s", flags, got, want)
			}
			wantEnv := []string{"NODE_NAME=node", "POD_UID=uid"}
			if seamless {
				wantEnv = append(wantEnv, "WHORL_SEAMLESS_UPGRADES=true")
			}
			env := set.Template.Spec.Containers[0].environment(map[string]string{"spec.nodeName": "node", "metadata.uid": "uid"})
			if diff := cmp.Diff(wantEnv, env); diff != "" {
				t.Errorf("%s: environment (-want +got):\n%s", flags, diff)
			}
			accept(release)
		}
	}
}

// checkValues hands a release for each of the other switches to accept.
func checkValues(t *testing.T, accept func(helmRelease)) {
	configByChecksum := map[string]string{}
	for _, test := range []struct {
		set, image        string
		objects           int
		token, privileged bool
	}{
		{"dra.enabled=false", "whorl:0.1.0", 7, true, false},
		{"labels.enabled=false,image.tag=20261225", "whorl:20261225", 3, false, false},
		{"nvidia.enabled=true,rbac.admissionPolicy=false,image.tag=1.10", "whorl:1.10", 5, true, true},
		{"labels.enabled=false,conditions.enabled=true,kernelLog.enabled=true", "whorl:0.1.0", 11, true, true},
		{"rbac.create=false,serviceAccount.create=false,serviceAccount.name=mine", "whorl:0.1.0", 2, true, false},
		{"cni.binDirs={/a/b,/a-b/},dra.kubeletDir=/k,labels.include={gpu.*},labels.exclude={gpu.0.*},podLabels.a=b,priorityClassName=high," +
			`extraVolumes[0].name=x,extraVolumeMounts[0].name=x,extraVolumeMounts[0].mountPath=/x,config=datacenter = "é: #"`, "whorl:0.1.0", 7, true, false},
	} {
		release := renderChart(t, "--set", test.set)
		pod := release.daemonSet(t).Template
		container := pod.Spec.Containers[0]
		if len(release) != test.objects || container.Image != test.image ||
			pod.Spec.AutomountServiceAccountToken != test.token || container.SecurityContext.Privileged != test.privileged {
			t.Errorf("%+v gives %d objects and %+v", test, len(release), pod.Spec)
		}
		if !pod.Spec.HostNetwork || len(container.Ports) > 0 {
			t.Errorf("%s: want the host's network and no ports: %+v", test.set, pod.Spec)
		}
		for _, mount := range container.VolumeMounts {
			if strings.HasPrefix(mount.MountPath, "/host") && !mount.ReadOnly {
				t.Errorf("%s: %s is writable", test.set, mount.MountPath)
			}
		}
		config, checksum := release.config(t), pod.Metadata.Annotations["checksum/config"]
		if other, seen := configByChecksum[checksum]; seen && other != fmt.Sprint(config) {
			t.Errorf("%s: another config has the checksum %q too", test.set, checksum)
		}
		configByChecksum[checksum] = fmt.Sprint(config)
		verdict := newMachine(t).spawn("validate", "-json", "-config", testenv.Tree(t, config)).exits(0)
		if warnings := helmDecode[struct{ Warnings []string }](t, []byte(verdict.stdout.String())).Warnings; len(warnings) > 0 {
			t.Errorf("%s: %q", test.set, warnings)
		}
		accept(release)
	}
}

func TestHelmRefusesMistakes(t *testing.T) {
	t.Parallel()
	for set, cause := range map[string]string{
		"seamlessUpgrade.enabled=true": "seamlessUpgrade",
		"updateStrategy.type=Recreate": "OnDelete",
		"updateStrategy.maxSurge=1":    "maxSurge",
		"serviceAccount.create=false":  "set serviceAccount.name",
		"conditions.taintKeys={a=b}":   "taintKeys",
		"cni.binDirs={relative}":       "binDirs",
	} {
		helm(t, "template", "--set", set).exits(1).logs(cause)
	}
}

// GKE's /opt is read-only, so a pod with the default directories cannot start there.
func TestTheHelmGuideNamesGKEsPluginDirectory(t *testing.T) {
	t.Parallel()
	contains(t, testenv.Read(t, "../docs/guides/helm.md"), "cni.binDirs={/home/kubernetes/bin}")
}
