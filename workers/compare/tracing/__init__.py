"""The layer trace: two engines, compared node by node."""
