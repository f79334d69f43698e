package cni

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/whorl-agent/whorl/internal/hclfile"
)

// selection is what one runtime makes of the config files.
type selection struct {
	settings
	files      []*configFile  // in order
	candidates []*candidate   // of each file; nil if the runtime may not use it
	chosen     map[string]int // the file for each valid name
	networks   []*candidate   // one for each name
	invalid    int
	warnings   []string
}

// newSelection inspects the files that may be chosen. No plugin of any other is executed.
func newSelection(in *inspector) *selection {
	s := &selection{settings: in.settings, files: in.files, candidates: make([]*candidate, len(in.files)), chosen: make(map[string]int, len(in.files))}
	podStart, podEnd := s.podFiles()
	for i, f := range s.files {
		if f.err != nil {
			continue
		}
		if f.Name == "" && s.runtime == crio {
			named, list := *f, *f.NetworkConfigList
			list.Name = filepath.Base(f.file)
			named.NetworkConfigList, named.nameErr = &list, checkName(list.Name)
			f, s.files[i] = &named, &named
		}
		_, taken := s.chosen[f.Name]
		if f.nameErr == nil && !taken {
			s.chosen[f.Name] = i
		}
		if s.runtime == crio || f.nameErr == nil && (!taken || s.runtime == containerd && i == podStart && i < podEnd) {
			s.candidates[i] = in.inspectFile(f)
		} else {
			f.inspected = nil
		}
	}
	return s
}

// podFiles returns the range of files in the one directory that containerd or CRI-O reads: the first
// that has any. Nomad's counts only if it is the only one.
func (s *selection) podFiles() (start, end int) {
	for ; start < len(s.files); start = end {
		first := s.files[start]
		for end < len(s.files) && s.files[end].dir == first.dir {
			end++
		}
		if len(s.configDirs) == 1 || first.dir != s.host.join(nomadConfigDir) {
			break
		}
	}
	return start, end
}

// choose picks the file for each name, and counts the files that give no network.
func (s *selection) choose(found binaries) {
	if s.runtime == crio {
		for i, c := range s.candidates {
			if c == nil {
				continue
			}
			if at, valid := s.chosen[c.Name]; valid && at != i && !s.candidates[at].suitsCRIO(found) && c.suitsCRIO(found) {
				s.chosen[c.Name] = i
			}
		}
	}
	s.networks = make([]*candidate, 0, len(s.chosen))
	for i, f := range s.files {
		if f.err != nil {
			// Only Nomad stops at any broken file. cni.reason names one that stops containerd.
			if name := filepath.Base(f.file); s.runtime == nomad || !strings.HasPrefix(name, ".#") && !strings.HasPrefix(name, "..") {
				s.invalid++
				s.warnf("%v", f.err)
			}
			continue
		}
		switch err, c := f.nameErr, s.candidates[s.chosen[f.Name]]; {
		case err != nil && s.runtime != nomad:
			s.invalid++
			s.warnf("%s: %v", f.file, err)
		case err != nil:
			// Nomad loads it and goes on. Old guides have everyone write this loopback file.
			if f.Name != "" || f.Plugins[0].Network.Type != "loopback" {
				s.warnf("%s: %v", f.file, err)
			}
		case c == s.candidates[i]:
			s.networks = append(s.networks, c)
		case s.runtime == crio && !s.candidates[i].suitsCRIO(found) && c.suitsCRIO(found):
			s.warnf("%s: is passed over for %s, because %s; mend it or remove it", f.file, c.file, s.candidates[i].verdict.reason)
		default:
			s.warnf("%s: is ignored, because %s already defines network %q; remove one, or change its \"name\"", f.file, c.file, f.Name)
		}
	}
}

// suitsCRIO is the test that CRI-O makes of a file, which covers only the list's own plugins.
func (c *candidate) suitsCRIO(found binaries) bool {
	return !slices.ContainsFunc(c.needs, func(n need) bool { return n.role == rolePlugin && unmet(n, found[n.program]) != "" })
}

// podNetwork is the network that containerd or CRI-O gives a pod.
type podNetwork struct {
	name      string
	candidate *candidate
	verdict   verdict // why there is no candidate
}

func (s *selection) defaultNetwork(found binaries) podNetwork {
	start, end := s.podFiles()
	for i := start; i < end; i++ {
		f, c := s.files[i], s.candidates[i]
		switch {
		case isUnreadable(f.err):
			return podNetwork{verdict: undecided(f.err.Error())}
		case s.runtime == crio && f.err == nil && c.verdict.unknown && !c.suitsCRIO(found):
			return podNetwork{verdict: c.verdict}
		case s.runtime == crio && (f.err != nil || !c.suitsCRIO(found)):
			continue
		case f.err != nil:
			return podNetwork{verdict: verdict{reason: fmt.Sprintf("containerd uses only the first file, and cannot load it: %v", f.err)}}
		}
		if err := f.nameErr; err != nil {
			return podNetwork{name: fmt.Sprintf("%.255s", f.Name), verdict: verdict{reason: fmt.Sprintf("%s: %v", f.file, err)}}
		}
		return podNetwork{name: f.Name, candidate: c}
	}
	if start < end {
		return podNetwork{verdict: verdict{reason: fmt.Sprintf("no file in %s both loads and has its plugins", s.files[start].dir)}}
	}
	dirs := slices.DeleteFunc(slices.Clone(s.configDirs), func(dir string) bool { return len(s.configDirs) > 1 && dir == s.host.join(nomadConfigDir) })
	return podNetwork{verdict: verdict{reason: "there is no network in " + strings.Join(dirs, " or ")}}
}

func (s *selection) warnf(format string, args ...any) {
	s.warnings = append(s.warnings, fmt.Sprintf(format, args...))
}

// warnOfUnusedBlocks finds the cni_network blocks that name no network.
func (s *selection) warnOfUnusedBlocks(candidates []*candidate) {
	var names []string
	for _, label := range slices.Sorted(maps.Keys(s.blocks)) {
		if names == nil {
			for _, c := range candidates {
				names = append(names, c.Name)
			}
		}
		if label == everyNetwork || slices.Contains(names, label) {
			continue
		}
		remedy := `use the "name" in the network's file`
		if meant, ok := hclfile.NearMiss(label, names); ok {
			remedy = fmt.Sprintf("did you mean %q?", meant)
		}
		s.warnf("cni_network %q has no effect, because no network has that name; %s", label, remedy)
	}
}
