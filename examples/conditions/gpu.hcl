# NVIDIA GPUs. A card that was missing at boot shows only against a number that you give:
#
#   client { meta { gpus = 8 } }
#
# Without one, every card on the PCI bus must be usable, also one that vfio-pci holds.

condition "GPUsPresent" {
  when    = coalesce(meta.gpus, gpu.detected, 0) > 0
  require = gpu.count >= coalesce(meta.gpus, gpu.detected)
  message = "${coalesce(gpu.count, 0)} of ${coalesce(meta.gpus, gpu.detected)} GPUs are usable"
}

# A GPU that is only slow fails this too. pass_after keeps one that overheats under
# load from taking work again as soon as it is idle.
condition "GPUsHealthy" {
  when       = coalesce(meta.gpus, gpu.detected, 0) > 0
  require    = gpu.healthy
  pass_after = "2m"
}
