# This agent has only events to go by, since no test lasts until its first poll.
watch { poll_interval = "24h" }

name      = "guest"
run_dir   = "/run/watching"
state_dir = "/run/watching"
client { alloc_dir = "/data" }
