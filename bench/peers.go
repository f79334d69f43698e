package main

import (
	"os"
	"path/filepath"
)

// releaseName is the commit that "make bench" builds as the release.
const releaseName = "8cceb0d"

// A starter starts one of the programs that are compared. With the same site and
// name again, it is a restart.
type starter func(s *site, name, settings string) (*whorl, error)

// starters gives whorl, the floor, and the release if there is one.
func (b *bench) starters() []starter {
	if b.release == "" {
		return []starter{b.startWhorl, b.startFloor}
	}
	return []starter{b.startWhorl, b.startFloor, b.startRelease}
}

func (b *bench) startRelease(s *site, name, settings string) (*whorl, error) {
	return startAgent(s, name, settings, b.release, "agent")
}

// startFloor starts the minimal server, which has enough of whorl's API to be timed as an agent.
// Of the settings it knows only whether to watch.
func (b *bench) startFloor(s *site, name, settings string) (*whorl, error) {
	dir := filepath.Join(s.dir, name)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	socket := filepath.Join(dir, "floor.sock")
	command := []string{b.floor, "-socket", socket, "-file", s.file(0)}
	if settings != signalsOnly {
		command = append(command, "-watch")
	}
	return startServer(socket, networkReady("net0"), command)
}
