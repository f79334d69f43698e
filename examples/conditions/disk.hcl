# A disk that is read-only or full. Name the file system that your work writes to. Where the
# root is read-only by design, as on Talos, that is not "/".

check "disk_writable" { mount = "/" } # must be a mount point

check "disk_space" {
  disk     = "/var"
  min_free = "10%"
}

condition "DiskWritable" {
  require = check.disk_writable.ok
  message = check.disk_writable.reason
}

condition "DiskHasSpace" {
  require    = check.disk_space.ok
  message    = check.disk_space.reason
  fail_after = "1m" # time for the scheduler's own clean-up
  pass_after = "5m"
}
