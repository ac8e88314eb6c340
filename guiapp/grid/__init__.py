"""The grid in the centre: search hits, photographs and bookmarks."""
