"""The Training panel: launch runs, watch them, stop and resume them."""
