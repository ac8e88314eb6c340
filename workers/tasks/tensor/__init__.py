"""Any graph with an image input, whatever it gives. It is the fallback for unknown models."""

COMMANDS = {"tensor": "Run any graph on frames, and show or save what it gives"}
