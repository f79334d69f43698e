# The container runtime. CRI-O listens on /run/crio/crio.sock, and Docker on /run/docker.sock.
#
# A runtime that hangs still accepts a connection. To find that too, put a command that
# asks it something in place of the socket: command = ["crictl", "info"].

check "runtime" { socket = "/run/containerd/containerd.sock" }

condition "ContainerRuntimeListens" {
  require    = check.runtime.ok
  message    = check.runtime.reason
  fail_after = "30s" # longer than a restart takes
}
