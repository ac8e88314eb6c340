"""Object detection."""

COMMANDS = {
    "detect": "Detect objects",
    "tracking/track": "Track objects, and count them at lines and zones",
    "mistakes/suggest": "List the frames that are worth labelling",
    "dataset/labels": "List, import and export your own labels",
}
