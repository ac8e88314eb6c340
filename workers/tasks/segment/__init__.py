"""Semantic segmentation, masks from clicks, and objects followed through video."""

COMMANDS = {
    "segment": "Segment frames, or mask and follow the objects that you point at",
    "following/objects": "List, describe and export the followed objects",
}
