# Keeps a Nomad agent from contacting anything. The tests and the benchmark load it
# under scripts/isolate, before a file with data_dir and their own settings.

client {
  enabled = true

  options {
    # These fingerprinters would ask Consul, Vault and the clouds' metadata services.
    "fingerprint.denylist" = "consul,vault,env_aws,env_azure,env_digitalocean,env_gce"

    # The other drivers would look for Docker, Java and QEMU.
    "driver.allowlist" = "raw_exec"
  }

  network_interface = "lo"
  servers           = ["127.0.0.1"]
}

# No looking for servers in Consul, and no registering there.
consul {
  client_auto_join = false
  server_auto_join = false
  auto_advertise   = false
}

# No asking HashiCorp for a newer version.
disable_update_check = true

# Nomad advertises a loopback address only when it is told to.
bind_addr = "127.0.0.1"
advertise {
  serf = "127.0.0.1"
  rpc  = "127.0.0.1"
  http = "127.0.0.1"
}
