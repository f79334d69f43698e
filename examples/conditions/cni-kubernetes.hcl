# The network that containerd or CRI-O gives a pod. Beside Nomad, use cni-nomad.hcl.
#
# Before giving this an action, let the DaemonSet that installs the network tolerate
# whorl's taint, or the cordon keeps the repair away.

condition "PodNetworkReady" {
  require    = cni.ready
  message    = coalesce(cni.reason, "there is no CNI network or plugin")
  fail_after = "10s" # an installer may be replacing the files
}
