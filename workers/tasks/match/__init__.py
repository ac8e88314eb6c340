"""Keypoint extraction and matching."""

COMMANDS = {
    "match": "Match keypoints between frames",
    "features": "Export keypoints and descriptors",
}
