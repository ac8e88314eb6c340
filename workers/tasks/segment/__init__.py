"""Semantic segmentation, and masks from clicks."""

COMMANDS = {"segment": "Segment frames"}
