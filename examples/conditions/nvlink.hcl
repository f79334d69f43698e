# The NVLink fabric, on machines whose GPUs have one.

# This also fails after a boot, until the fabric manager has let every GPU join.
condition "NVLinkFabricJoined" {
  when    = exists(imex.fabric_state)
  require = imex.fabric_state == "completed"
}

# An older driver can show a fault but cannot rule one out, which is no failure. With such
# a driver this never passes, so give it no action there.
condition "NVLinkFabricHealthy" {
  when               = exists(imex.fabric_state)
  require            = imex.fabric_health == "healthy"
  fail_unknown_after = "0s"
}
