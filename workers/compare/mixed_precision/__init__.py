"""Mending a variant. The job loads its engines in its own process: use `run_in_child`."""

from workers.compare.mixed_precision.request import MEND_JOB, Mended, MendRequest, Score, Trial

__all__ = ["MEND_JOB", "MendRequest", "Mended", "Score", "Trial"]
