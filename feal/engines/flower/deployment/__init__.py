"""What `feal centre` does: a federation's keys, its two programs, and a rehearsal of all on one machine."""
