//go:build vm

package vm

func cpuSteps() []step {
	const cpus = "/sys/devices/system/cpu/"
	return []step{
		{name: "a CPU goes offline", shell: "echo 0 >" + cpus + "cpu1/online",
			want: "cpu.numcores=2 cpu.reservablecores=2 numa.node0.cores=0"},
		{name: "a CPU comes online", shell: "echo 1 >" + cpus + "cpu1/online",
			want: "cpu.numcores=3 cpu.reservablecores=3 numa.node0.cores=0-1"},
		{name: "a CPU is plugged in", monitor: "device_add Nehalem-x86_64-cpu,socket-id=1,core-id=1,thread-id=0",
			shell: "await 'echo 1 >" + cpus + "cpu3/online'",
			want:  "cpu.numcores=4 cpu.reservablecores=4 numa.node1.cores=2-3"},
		// Unplugging a CPU aborts QEMU 7.2 when it emulates on one thread.
		{name: "a NUMA node loses its CPUs", shell: "echo 0 >" + cpus + "cpu2/online; echo 0 >" + cpus + "cpu3/online",
			want: "cpu.numcores=2 cpu.reservablecores=2 !numa.node1."},
		{name: "a cpuset partition takes a CPU", noEvent: true, want: "cpu.numcores=2 cpu.reservablecores=1",
			shell: `cd /sys/fs/cgroup; echo +cpuset >cgroup.subtree_control; mkdir own
				echo 1 >own/cpuset.cpus; echo root >own/cpuset.cpus.partition`},
		{name: "a cpuset partition returns a CPU", noEvent: true, want: "cpu.reservablecores=2",
			shell: "echo member >/sys/fs/cgroup/own/cpuset.cpus.partition"},
		// In a container, its own group is at /sys/fs/cgroup, and its manager writes through another mount.
		{name: "a container's group is mounted", want: "cpu.reservablecores=1",
			shell: "mkdir /run/groups; mount -t cgroup2 cgroup2 /run/groups; mount --bind /run/groups/own /sys/fs/cgroup"},
		{name: "a container gets more CPUs", shell: "echo 0-1 >/run/groups/own/cpuset.cpus", want: "cpu.reservablecores=2"},
		{name: "a container gets fewer CPUs", shell: "echo 0 >/run/groups/own/cpuset.cpus", want: "cpu.reservablecores=1"},
		{name: "a container's group is unmounted", shell: "umount /sys/fs/cgroup", want: "cpu.reservablecores=2"},
	}
}

func memorySteps() []step {
	const lastBlock = "$(ls -dv /sys/devices/system/memory/memory* | tail -n 1)"
	total := func(mib string) string { return "memory.totalbytes=$((boot_memory + (" + mib + " << 20)))" }
	return []step{
		{name: "memory is plugged in", shell: "online_memory 2", want: total("256"),
			monitor: "object_add memory-backend-ram,id=added1,size=256M\n device_add pc-dimm,id=dimm1,memdev=added1,node=0"},
		{name: "memory goes offline", shell: "echo offline >" + lastBlock + "/state", want: total("128")},
		{name: "memory is unplugged", monitor: "device_del dimm1", want: total("0"),
			shell: "await '! grep offline /sys/devices/system/memory/memory*/state'"},
		{name: "an empty NUMA node gets memory", shell: "online_memory 1", want: total("128") + " numa.node.count=4",
			monitor: "object_add memory-backend-ram,id=added2,size=128M\n device_add pc-dimm,id=dimm2,memdev=added2,node=3"},
		{name: "a NUMA node loses its memory", monitor: "device_del dimm2", want: total("0") + " numa.node.count=3"},
		{name: "a balloon takes memory", monitor: "balloon 1008", noEvent: true, want: total("-16"),
			shell: `await 'test $(memory) = $((boot_memory - (16 << 20)))'`},
	}
}

func hostSteps() []step {
	return []step{
		{name: "the host name is set", shell: "hostname second", want: "unique.hostname=second"},
		{name: "the host name is set by sysctl", shell: "sysctl kernel.hostname=third", want: "unique.hostname=third"},
		{name: "os-release is replaced", shell: `printf 'ID=guest\nVERSION_ID=2\n' >/etc/new; mv /etc/new /etc/os-release`,
			want: "os.name=guest os.version=2"},
		{name: "cgroup v2 is unmounted", shell: "umount /sys/fs/cgroup", want: "!os.cgroups."},
		{name: "cgroup v1 is mounted", want: "os.cgroups.version=1 os.cgroups.controllers=freezer",
			shell: "mount -t tmpfs cgroups /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir freezer; mount -t cgroup -o freezer cgroup freezer"},
	}
}

// The agent's alloc_dir is /data.
func storageSteps() []step {
	const size = " unique.storage.bytestotal=$(size /data)"
	return []step{
		{name: "a tmpfs is remounted larger", shell: "mount -o remount,size=32m /data",
			want: "unique.storage.volume=boot unique.storage.bytestotal=33554432"},
		{name: "a disk is mounted", want: "unique.storage.volume=/dev/vda" + size,
			shell: "modprobe -a crc32c_generic ext4; mke2fs -q -t ext4 /dev/vda; mount -t ext4 /dev/vda /data"},
		{name: "a file system grows with its disk", monitor: "block_resize disk 128M", noEvent: true, want: size,
			shell: `await 'test $(cat /sys/block/vda/size) = 262144'; resize2fs /dev/vda`},
		{name: "a disk is unmounted", shell: "umount /data", want: "unique.storage.volume=boot unique.storage.bytestotal=33554432"},
	}
}
