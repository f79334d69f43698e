# Every CNI network, since a Nomad job may name any. To notice that one network has gone,
# require it by name: cni.network.NAME.ready.
#
# If a system job installs the networks, give this no action: an ineligible node gets
# no system job.

condition "CNINetworksReady" {
  # The length is needed because alltrue of no facts is true.
  require = (
    length(facts("cni.network.*.ready")) > 0 &&
    alltrue(facts("cni.network.*.ready")) &&
    cni.invalid_files == 0
  )
  fail_after = "10s" # an installer may be replacing the files
}
