"""Object detection."""

COMMANDS = {
    "detect": "Detect objects",
    "dataset/labels": "List, import and export your own labels",
}
