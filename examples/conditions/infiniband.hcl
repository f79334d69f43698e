# InfiniBand ports. A card that has vanished shows only against a number that you give:
#
#   client { meta { infiniband_ports = 8 } }
#
# Without one, every port must be active, also one with no cable. Ports in Ethernet mode do not count.

rules {
  infiniband_ports = length([for layer in facts("rdma.*.port.*.link_layer") : layer if layer == "infiniband"])
  infiniband_ports_active = length([
    for key, state in facts("rdma.*.port.*.state") : key
    if state == "active" && lookup(facts("rdma.*.port.*.link_layer"), "${trimsuffix(key, "state")}link_layer", "") == "infiniband"
  ])
}

condition "InfiniBandPortsActive" {
  when       = coalesce(meta.infiniband_ports, rule.infiniband_ports) > 0
  require    = rule.infiniband_ports_active >= coalesce(meta.infiniband_ports, rule.infiniband_ports)
  message    = "${rule.infiniband_ports_active} of ${coalesce(meta.infiniband_ports, rule.infiniband_ports)} InfiniBand ports are active"
  fail_after = "30s" # a port takes some seconds to return after a switch has restarted
  pass_after = "10m" # so that one that flaps stays failing
}
