# This agent shows what a reload finds.
watch { enabled = false }

log_level = "warn"
name      = "guest"
run_dir   = "/run/reference"
state_dir = "/run/reference"
client { alloc_dir = "/data" }
