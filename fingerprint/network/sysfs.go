package network

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
	sysfs "github.com/whorl-agent/whorl/internal/machine"
)

const netDir = sysfs.NetDir

// speed is in Mbit/s. A link with no carrier has none, and is not asked: the
// question goes to the driver, and can be slow.
func (l *link) speed(tree *files.Tree) string {
	if !l.up() {
		return ""
	}
	// Drivers say "unknown" with -1, which some print as an unsigned number.
	speed := sysfs.LinkNamed(tree, l.name).Value("speed")
	if mbps, err := strconv.ParseInt(speed, 10, 32); err != nil || mbps <= 0 || mbps == 0xffff {
		return ""
	}
	return speed
}

// driver is the kernel driver of hardware, and the kind of any other link.
func (l *link) driver(tree *files.Tree) string {
	return cmp.Or(sysfs.LinkNamed(tree, l.name).Driver(), l.kind)
}

// addFixtureLinks lets a tree of plain files describe links that this kernel
// does not have.
func (m *machine) addFixtureLinks(tree *files.Tree) {
	byName := make(map[string]*link, len(m.links))
	for _, l := range m.links {
		byName[l.name] = l
	}
	described, _ := sysfs.Links(tree)
	for _, fixture := range described {
		l := byName[fixture.Name]
		if l == nil {
			l = &link{name: fixture.Name, fromFixture: true}
			m.links = append(m.links, l)
		}
		l.readFixture(fixture)
	}
}

// readFixture replaces only what the tree describes.
func (l *link) readFixture(fixture sysfs.Link) {
	value := fixture.Value
	if mtu, err := strconv.Atoi(value("mtu")); err == nil {
		l.mtu = mtu
	}
	if mac, err := net.ParseMAC(value("address")); err == nil {
		l.mac = mac
	}
	switch cmp.Or(value("carrier"), value("operstate")) {
	case "":
	case "1", "up", "unknown":
		l.flags |= unix.IFF_UP | unix.IFF_LOWER_UP
	default:
		l.flags &^= unix.IFF_LOWER_UP
	}
	for line := range strings.Lines(value("uevent")) {
		if kind, found := strings.CutPrefix(line, "DEVTYPE="); found {
			l.kind = strings.TrimSpace(kind)
		}
	}
}
