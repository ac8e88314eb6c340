"""Image classification."""

COMMANDS = {"classify": "Classify frames"}
