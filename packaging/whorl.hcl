## whorl needs no settings, so all of these examples are off. To use one, take the
## "# " from its lines, then run "systemctl reload whorl". Every .hcl and .json file
## in this directory is read, in order of name.
##
## reference/configuration.md, in share/doc/whorl, lists every setting.

## The node's name is the host name unless it is set here.
# name       = "node-01"
# datacenter = "dc1"

# log_level = "info"

## How long a failing fingerprinter keeps its last good facts.
# stale_after = "5m"

## Where to look, and facts of your own. This block is the same as Nomad's.
# client {
#   cni_config_dir    = "/opt/cni/config:/etc/cni/net.d"
#   cni_path          = "/opt/cni/bin:/usr/libexec/cni:/usr/lib/cni"
#   network_interface = "eth0"
#   host_network "storage" { cidr = "192.0.2.0/24" }
#   meta { rack = "r12" }
# }

## whorl follows changes as they happen, with a slow poll behind that.
# watch {
#   enabled       = true
#   poll_interval = "60s"
# }

## A read-only listener for the API and metrics, beside the Unix socket. It needs a restart.
# api {
#   listen = "127.0.0.1:4650"
# }

## Facts as Prometheus metrics. Alert rules and a Grafana dashboard are in share/whorl/monitoring.
# metrics {
#   facts   = ["gpu.driver_version", "kernel.version"]
#   numbers = ["gpu.count"]
# }

## Whose rules choose among CNI files: "containerd", "crio" or "nomad".
# cni {
#   runtime = "containerd"
# }

## Call a CNI network ready only while its daemon answers.
# cni_network "cilium" {
#   ready { socket = "/run/cilium/cilium.sock" }
# }

## Facts from a program of your own.
# fingerprinter "raid" {
#   command  = ["/usr/local/bin/raid-facts"]
#   interval = "5m"
# }

## Publish facts as the node metadata of this machine's Nomad client.
# publish "nomad" {
#   address = "http://127.0.0.1:4646"
#   daemon  = "nomad" # gets SIGHUP when Nomad lacks a ready CNI network
# }
# daemon "nomad" {
#   unit = "nomad.service"
#   ready { tcp = "127.0.0.1:4646" }
# }

## Publish facts as labels of this machine's Kubernetes Node.
# publish "kubernetes" {
#   kubeconfig = "/etc/whorl.d/kubeconfig"
# }

## Publish facts to a file, for scripts.
# publish "file" {
#   path   = "/run/whorl/facts.env"
#   format = "env"
# }

## Tell a daemon when facts change.
# daemon "exporter" {
#   unit = "gpu-exporter.service"
#   on_change {
#     facts  = ["gpu.count"]
#     action = "restart"
#   }
# }

## Join a fleet. With allow_rollouts, whoever can write to etcd can run commands here as root.
# fleet {
#   endpoints      = ["https://etcd.example.com:2379"]
#   allow_rollouts = false
# }
