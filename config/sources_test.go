package config

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/builtin"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type licence struct {
	Path   string            `hcl:"path,required"`
	Seats  uint8             `hcl:"seats"`
	Every  time.Duration     `hcl:"every"`
	Strict bool              `hcl:"strict"`
	Server netip.Addr        `hcl:"server"`
	Ports  []int             `hcl:"ports"`
	Labels map[string]string `hcl:"labels"`
	Retry  struct {
		Factor float64 `hcl:"factor"`
	} `hcl:"retry"`
}

func (licence) Fingerprint(context.Context) (fingerprint.Result, error) {
	return fingerprint.Result{}, nil
}

func licencePlugin(name string, blocks ...string) fingerprint.Plugin {
	return fingerprint.Plugin{Name: name, Blocks: blocks, New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
		l := licence{Seats: 1}
		err := s.Decode(&l)
		switch {
		case l.Path == "panic":
			panic("at the disco")
		case err == nil && !strings.HasPrefix(l.Path, "/"):
			err = errors.New("path is relative")
		}
		return l, err
	}}
}

func plainPlugin(name string) fingerprint.Plugin {
	return fingerprint.Plugin{Name: name, New: func(fingerprint.Settings) (fingerprint.Fingerprinter, error) { return licence{}, nil }}
}

// loadWith loads a text as 1.hcl, in a later whorl that has more built-in sources.
func loadWith(t *testing.T, opts Options, text string, later ...fingerprint.Plugin) (*Config, error) {
	t.Chdir(t.TempDir())
	opts.Paths = []string{testenv.Write(t, "1.hcl", text)}
	return load(opts, userDirectories(0), append(builtin.Sources(nil), later...))
}

func TestAPluginsSettingsAreDecodedIntoItsStruct(t *testing.T) {
	c, err := loadWith(t, Options{Plugins: []fingerprint.Plugin{licencePlugin("licence")}}, `
		fingerprinter "licence" { config { path = "/a", every = "1m", labels { a = 1.20 } } timeout = "3s" }
		fingerprinter "licence" { config = { Path = "/b", strict = "true", server = "::1", ports = [1, "2"], labels { b.c = "" }, retry { factor = 1.5 } } }
		publish "nfd" {}`)
	testenv.Must(t, err)
	got := source(t, c, "licence")
	equal(t, fmt.Sprint(got.Fingerprinter, got.Timeout), "{/b 1 1m0s true ::1 [1 2] map[a:1.20 b.c:] {1.5}} 3s")
	equal(t, slices.Contains(c.Publishers[0].Include, "licence.*"), true)
}

func TestABadPluginSettingRefusesTheConfig(t *testing.T) {
	for settings, want := range map[string]string{
		`pth = "/a"`:                 `1.hcl:2: unknown setting "pth"; did you mean "path"?`,
		`path = "/a", seats = 256`:   `1.hcl:2: seats cannot be "256"`,
		`path = "/a", seats = ""`:    `1.hcl:2: seats cannot be ""`,
		`path = "/a", every = 5`:     `1.hcl:2: every cannot be "5"; write a duration`,
		`path = "/a", server = "x"`:  `1.hcl:2: server cannot be "x"`,
		`path = "/a", ports = [[1]]`: `1.hcl:2: ports must be a single value`,
		`seats = 2`:                  `1.hcl:1: fingerprinter "licence": path is not set`,
		`path = "a"`:                 `1.hcl:1: fingerprinter "licence": path is relative`,
		`path = "panic"`:             `1.hcl:1: fingerprinter "licence": panic: at the disco`,
	} {
		_, err := loadWith(t, Options{Plugins: []fingerprint.Plugin{licencePlugin("licence")}}, "fingerprinter \"licence\" { config {\n"+settings+"\n} }")
		if got := fmt.Sprint(err); !strings.HasPrefix(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%s: got %v; want one error, %s", settings, err, want)
		}
	}
}

func TestPluginsThatCannotBe(t *testing.T) {
	for _, test := range []struct {
		plugin     fingerprint.Plugin
		text, want string
	}{
		{licencePlugin("licence"), "", `fingerprinter "licence": path is not set`},
		{plainPlugin("a"), `fingerprinter "a" { config { b = 1 } }`, `1.hcl:1: fingerprinter "a": it takes no settings`},
		{plainPlugin("a"), `fingerprinter "a" { command = "a" }`, `1.hcl:1: two fingerprinters are named "a"`},
		{plainPlugin("cpu"), "", `fingerprinter "cpu" has a name that whorl's own facts use`},
		{plainPlugin(""), "", `fingerprinter "" cannot start a fact's key`},
		{fingerprint.Plugin{Name: "a"}, "", `the plugin "a" has no constructor`},
	} {
		if _, err := loadWith(t, Options{Plugins: []fingerprint.Plugin{test.plugin}}, test.text); !strings.HasPrefix(fmt.Sprint(err), test.want) {
			t.Errorf("got %v, want %s", err, test.want)
		}
	}
}

func TestAUsersSourceWinsOverALaterBuiltInOne(t *testing.T) {
	later := []fingerprint.Plugin{licencePlugin("newer", "newer"), plainPlugin("newest")}
	for name, user := range map[string]struct {
		opts Options
		text string
	}{
		"program":  {text: `fingerprinter "newer" { command = "a" }`},
		"plugin":   {opts: Options{Plugins: []fingerprint.Plugin{plainPlugin("newer")}}},
		"embedded": {opts: Options{Fingerprinters: map[string]fingerprint.Fingerprinter{"newer": licence{}}}},
	} {
		// The built-in one would refuse this config, which does not set its path.
		c, err := loadWith(t, user.opts, user.text, later...)
		testenv.Must(t, err)
		if slices.Index(c.Sources, source(t, c, "newer")) > slices.Index(c.Sources, source(t, c, "newest")) {
			t.Errorf("%s: a later built-in source would win its keys", name)
		}
		_, err = loadWith(t, user.opts, "newer {}\n"+user.text, later...)
		equal(t, fmt.Sprint(err), `1.hcl:1: newer needs whorl's own source "newer", but a fingerprinter of yours has that name; rename yours`)
	}
}

func TestAMisspeltPluginGetsItsNameSuggested(t *testing.T) {
	_, err := loadWith(t, Options{Plugins: []fingerprint.Plugin{plainPlugin("licence")}}, `fingerprinter "license" {}`)
	if want := `did you mean "licence"?`; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}
