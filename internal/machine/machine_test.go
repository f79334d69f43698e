package machine

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestKindsOfBlockDevice(t *testing.T) {
	const subsystem = "virtual/nvme-subsystem/nvme-subsys0"
	for _, c := range []struct{ name, place, file, value, want string }{
		{"nvme0n1", "pci0000:00/0000:01:00.0/nvme/nvme0", "queue/rotational", "0", "nvme"},
		{"nvme0n1", subsystem, "device/nvme0/transport", "pcie", "nvme"},
		{"nvme0n1", subsystem, "device/nvme0/transport", "tcp", "remote"},
		{"nvme0n1", "virtual/nvme-fabrics/ctl/nvme0", "queue/rotational", "0", "remote"},
		{"sda", "pci0000:00/0000:02:00.0/host1/rport-1:0-0/block", "queue/rotational", "1", "remote"},
		{"sda", "pci0000:00/0000:00:17.0/ata1/block", "queue/rotational", "0", "ssd"},
		{"sda", "pci0000:00/0000:00:17.0/ata1/block", "queue/rotational", "1", "hdd"},
		{"sr0", "pci0000:00/0000:00:17.0/ata2/block", "removable", "1", "removable"},
		{"pmem0", "ndbus0/region0/block", "queue/rotational", "0", "pmem"},
		{"md0", "virtual/block", "queue/rotational", "0", "virtual"},
	} {
		dir := "devices/" + c.place + "/" + c.name
		devices, _ := BlockDevices(files.NewTree(testenv.Tree(t, map[string]string{"sys/block/" + c.name: "-> ../" + dir, "sys/" + dir + "/" + c.file: c.value})))
		if got := devices[0].Kind(); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestKernelConfigIsKeptWhileItsFileIsTheSame(t *testing.T) {
	tree := files.NewTree(testenv.Tree(t, map[string]string{
		"lib/modules/6.1/build": "-> /opt/build", "opt/build/.config": "CONFIG_A=y\n", "boot/config-6.1": "CONFIG_A=m\n",
	}))
	var config KernelConfig
	options := func() map[string]string { return config.Options(tree, KernelConfigFiles("6.1")) }
	first := options()
	if first["A"] != "y" || reflect.ValueOf(first).Pointer() != reflect.ValueOf(options()).Pointer() {
		t.Errorf("got %q, and then another map", first)
	}
	testenv.Write(t, tree.Path("opt/build/.config"), "CONFIG_A=12\n")
	if got := options(); got["A"] != "12" {
		t.Errorf("after a change: %q", got)
	}
	testenv.Must(t, os.Remove(tree.Path("opt/build/.config")))
	testenv.Write(t, tree.Path("proc/config.gz"), testenv.Gzip(t, strings.Repeat("#\n", files.MaxSize)))
	if got := options(); got["A"] != "m" || tree.Unreadable() == nil {
		t.Errorf("past a file that is too large: %q, %v", got, tree.Unreadable())
	}
	testenv.Must(t, os.Remove(tree.Path("boot/config-6.1")))
	if got := options(); got != nil || config.last.Load() != nil {
		t.Errorf("with no file: %q", got)
	}
}
