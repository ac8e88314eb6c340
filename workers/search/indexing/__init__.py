"""Embedding many frames: into the index, or into per-video files."""
