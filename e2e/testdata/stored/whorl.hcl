name      = "stored"
state_dir = "/run/stored/state"
run_dir   = "/run/stored/run"

client {
  cni_config_dir = "/run/stored/none"
  cni_path       = "/run/stored/bin"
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
  slots      = 2
  nodes_file = "/run/stored/nodes"
  hosts_file = "/run/stored/hosts"
}

fleet { allow_rollouts = true }
