name      = "stored"
state_dir = "$DIR/state"
run_dir   = "$DIR/run"

client {
  cni_config_dir = "$DIR/none"
  cni_path       = "$DIR/bin"
  meta { rack = "new" }
  options { "fingerprint.allowlist" = "meta,cni" }
}

daemon "d" {
  command = ["/bin/sleep", "600"]
  on_change { facts = ["meta.*"], action = "restart" }
}

imex {
  daemon     = "d"
  clique     = "c"
  address    = "192.0.2.1"
  slots      = 3
  nodes_file = "$DIR/nodes"
  hosts_file = "$DIR/hosts"
}

fleet { allow_rollouts = true, lease_ttl = "10m" }
