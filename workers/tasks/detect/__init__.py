"""Object detection."""

COMMANDS = {"detect": "Detect objects"}
