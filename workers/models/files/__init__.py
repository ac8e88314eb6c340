"""Model files: what kind each is, and what it says of itself. Nothing here loads a runtime."""
