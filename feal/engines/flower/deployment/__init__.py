"""`feal centre` makes a federation's keys, starts its two programs, and rehearses all on one machine."""
