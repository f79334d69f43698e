# The faults that node-problem-detector looks for in the kernel log. Reading the log needs
# root or CAP_SYSLOG. The names differ from its names, since a condition of whorl's is
# True while all is well.

# Each of these four fails until a reboot, or until "whorl clear".

check "remounted_read_only" { kernel_log = "^\\S+-fs .*Remounting filesystem read-only" }
check "xfs_shutdown" { kernel_log = "^XFS \\(.*Shutting down filesystem" }

condition "NoFilesystemStopped" {
  require = check.remounted_read_only.ok && check.xfs_shutdown.ok
}

check "fatal_hardware_error" { kernel_log = "^(\\{\\d+\\})?\\[Hardware Error\\]: +event severity: fatal" }

condition "NoFatalHardwareError" {
  require = check.fatal_hardware_error.ok
  message = check.fatal_hardware_error.reason
}

check "runtime_blocked" { kernel_log = "^INFO: task (dockerd?|containerd|crio):\\d+ blocked for more than" }

condition "NoKernelDeadlock" {
  require = check.runtime_blocked.ok
  message = check.runtime_blocked.reason
}

# The rest pass again by themselves.

check "unregister_netdevice" {
  kernel_log = "^unregister_netdevice: waiting for"
  count      = 3
  within     = "20m"
}

condition "NoStuckNetDevice" {
  require = check.unregister_netdevice.ok
  message = check.unregister_netdevice.reason
}

# node-problem-detector only makes events of these. A job that passes its own memory limit
# causes the first, so give this condition no action.

check "oom_kill" { kernel_log = "Killed process \\d+ \\(.*\\),? (UID \\d+, )?total-vm:", within = "20m" }
check "hung_task" { kernel_log = "^INFO: task .*:\\d+ blocked for more than", within = "20m" }
check "kernel_oops" { kernel_log = "^(BUG: .*NULL pointer dereference|(Oops: )?divide error: )", within = "20m" }
check "ext4_error" { kernel_log = "^EXT4-fs (error|warning)", within = "20m" }
check "io_error" { kernel_log = "^Buffer I/O error", within = "20m" }
check "memory_error" { kernel_log = "^EDAC .*CE memory read error", within = "20m" }

check "hardware_error" {
  kernel_log = "^(\\{\\d+\\})?\\[Hardware Error\\]: +event severity: (corrected|recoverable)"
  within     = "20m"
}

condition "NoRecentKernelError" {
  require = (
    check.oom_kill.ok && check.hung_task.ok && check.kernel_oops.ok && check.ext4_error.ok &&
    check.io_error.ok && check.memory_error.ok && check.hardware_error.ok
  )
}
