"""Mending a variant. The job loads its engines in its own process: use `run_in_child`."""
