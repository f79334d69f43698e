package main

import (
	"fmt"
	"os/exec"
	"strings"
)

// linkGroup lets one request delete every link. One by one, they take seconds.
const linkGroup = 7

func linkName(number int) string { return fmt.Sprint("port", number) }

// addLinks adds veth pairs that are up, with one address on each end. They have
// no IPv6 address, whose duplicate detection would change facts seconds later.
func addLinks(from, to int) error {
	var script strings.Builder
	for number := from; number < to; number++ {
		name := linkName(number)
		if number%2 == 0 {
			fmt.Fprintf(&script, "link add %s type veth peer name %s\n", name, linkName(number+1))
		}
		fmt.Fprintf(&script, "link set %s group %d addrgenmode none\n", name, linkGroup)
		fmt.Fprintf(&script, "address add 198.18.%d.%d/32 dev %s\nlink set %[3]s up\n", number/256, number%256, name)
	}
	return ip(script.String())
}

func removeLinks() error { return ip(fmt.Sprintf("link delete group %d\n", linkGroup)) }

func ip(script string) error {
	command := exec.Command("ip", "-batch", "-")
	command.Stdin = strings.NewReader(script)
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, out)
	}
	return nil
}

// linkFact is a fact of the first link, which is the one that is changed.
func linkFact(property, value string) fact {
	return fact{"network.link." + linkName(0) + "." + property, value}
}
