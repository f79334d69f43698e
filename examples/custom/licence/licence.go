// Package licence is a whorl plugin that reports whether the machine has a licence
// file, and the tier on that file's first line.
package licence

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
)

// Plugin declares the source. Its facts start with "licence.".
var Plugin = fingerprint.Plugin{Name: "licence", New: newLicence}

// settings is the config block inside fingerprinter "licence".
type settings struct {
	Path string `hcl:"path"`
}

// newLicence runs whenever the config is loaded, also by "whorl validate", so it reads
// no file. Its error refuses the whole config.
func newLicence(given fingerprint.Settings) (fingerprint.Fingerprinter, error) {
	s := settings{Path: "/etc/licence.key"}
	if err := given.Decode(&s); err != nil {
		return nil, err
	}
	if !filepath.IsAbs(s.Path) {
		return nil, fmt.Errorf("path %q is relative; start it with /", s.Path)
	}
	return licence{path: filepath.Join(given.Root(), s.Path)}, nil
}

type licence struct{ path string }

// Fingerprint says "false" only when the file is known not to exist. After any other
// error it could not tell, so whorl keeps the last facts and marks them stale.
func (l licence) Fingerprint(context.Context) (fingerprint.Result, error) {
	text, err := os.ReadFile(l.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fingerprint.Result{}, err
	}
	facts := map[string]string{"licence.present": strconv.FormatBool(err == nil)}
	line, _, _ := strings.Cut(string(text), "\n")
	if tier := strings.TrimSpace(line); tier != "" {
		facts["licence.tier"] = tier
	}
	return fingerprint.Result{Facts: facts}, nil
}

// Watch has whorl run the plugin again as soon as the file changes.
func (l licence) Watch() fingerprint.Hints { return fingerprint.Hints{Paths: []string{l.path}} }
