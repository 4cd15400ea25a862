"""Spinal beside its peers. Run `make bench` on a machine that has nothing else to do."""
