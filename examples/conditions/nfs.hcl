# A network file system that is missing, read-only or dead. Change the path to yours.
#
# A dead server fails every node at once, and a cordon helps with none of them. Give this
# an action only with a small max_cordoned.

check "nfs" { mount = "/mnt/shared" }

condition "NFSMountAnswers" {
  require    = check.nfs.ok
  message    = check.nfs.reason
  fail_after = "2m" # a server's grace period after a restart is usually 90 s
  pass_after = "1m"
}
