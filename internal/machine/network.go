package machine

import (
	"slices"

	"github.com/whorl-agent/whorl/internal/files"
)

// NetDir lists the network links.
const NetDir = "sys/class/net"

// A Link is a network link.
type Link struct{ Device }

// Links lists them in name order.
func Links(tree *files.Tree) (links []Link, found bool) {
	links, found = list[Link](tree, NetDir)
	// That one is a file among the links.
	return slices.DeleteFunc(links, func(l Link) bool { return l.Name == "bonding_masters" }), found
}

// LinkNamed returns one link, which need not exist.
func LinkNamed(tree *files.Tree, name string) Link { return Link{Device{name, tree, NetDir}} }

// Driver is empty for a virtual link.
func (l Link) Driver() string { return l.tree.LinkName(l.dir, l.Name, "device/driver") }
