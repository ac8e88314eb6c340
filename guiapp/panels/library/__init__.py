"""The Library panel: the folder's sources, with thumbnail, length and index state."""
