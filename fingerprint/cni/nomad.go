package cni

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// applyNomadRules adds what stops only Nomad from using a network. For each job it loads
// the files in order until it finds the name, and hands libcni only that file's bytes.
func (s *selection) applyNomadRules() {
	var dir string
	var blocked verdict
	for i, f := range s.files {
		if f.dir != dir {
			dir, blocked = f.dir, verdict{}
		}
		switch c := s.candidates[i]; {
		case isUnreadable(f.err):
			blocked = blocked.and(undecided(f.err.Error()))
		case f.err != nil:
			blocked = blocked.and(verdict{reason: fmt.Sprintf("Nomad reads %s first, and cannot load it", f.file)})
		case c != nil:
			own := blocked
			if c.inlined < len(c.Plugins) {
				own = own.and(verdict{reason: fmt.Sprintf(`Nomad drops the plugins in %s; move them into "plugins"`, filepath.Join(dir, c.Name))})
			}
			c.verdict = own.and(c.verdict)
		}
	}
}

// warnOfNomadDirs finds networks in places where Nomad does not look.
func (s *selection) warnOfNomadDirs() {
	if len(s.configDirs) > 1 {
		s.warnf("cni_config_dir %q is one path to Nomad, and not a list; keep its networks in one directory", strings.Join(s.configDirs, ":"))
	}
	dir := s.host.join(kubernetesConfigDir)
	if slices.Contains(s.configDirs, dir) {
		return
	}
	others, err := readDirs(s.host, []string{dir}, nil, nil)
	if err != nil {
		return
	}
	for _, f := range others.files {
		if f.err != nil || f.nameErr != nil {
			continue
		}
		if _, has := s.chosen[f.Name]; !has {
			s.warnf("%s: Nomad does not read this directory, so it lacks network %q; copy the file to %s, or set cni_config_dir",
				f.file, f.Name, strings.Join(s.configDirs, ":"))
		}
	}
}
