package cni

import (
	"fmt"
	"os"
	"runtime"

	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// scratchLink is the name that plugins give their link in a scratch namespace.
const scratchLink = "eth0"

// scratchNetns is a network namespace that only a descriptor holds. So the kernel
// removes it and its links when the agent ends, however it ends.
type scratchNetns struct{ *os.File }

// newScratchNetns gives the namespace a link with these addresses, if there are any.
func newScratchNetns(addresses []*types100.IPConfig) (ns scratchNetns, err error) {
	onSpareThread(func() {
		if err = unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return
		}
		if ns.File, err = os.Open("/proc/thread-self/ns/net"); err == nil && len(addresses) > 0 {
			addScratchLink(addresses)
		}
	})
	if err != nil {
		return ns, fmt.Errorf("cannot make a network namespace: %w; run whorl as root, with CAP_SYS_ADMIN and CAP_NET_ADMIN", err)
	}
	return ns, nil
}

func (ns scratchNetns) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.Fd()) }

// addScratchLink is for a DEL whose first namespace is gone: bridge and ptp find their
// masquerading rules by the link's addresses. It ignores errors, since a DEL without the
// link still frees the addresses.
func addScratchLink(addresses []*types100.IPConfig) {
	link := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: scratchLink}, PeerName: "peer0"}
	if netlink.LinkAdd(link) != nil {
		return
	}
	for _, ip := range addresses {
		_ = netlink.AddrAdd(link, &netlink.Addr{IPNet: &ip.Address})
	}
}

// onSpareThread runs work on a thread that then ends. That is never the main thread, which
// cannot end, and whose namespace /proc/self/net shows.
func onSpareThread(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			work()
			return
		}
		defer runtime.UnlockOSThread()
		onSpareThread(work)
	}()
	<-done
}
