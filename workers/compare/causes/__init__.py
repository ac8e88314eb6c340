"""Which nodes harm the result, why, and whether undoing them brings it back."""
