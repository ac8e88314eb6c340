"""The Tensor panel."""
