"""The list of bookmarks and saved searches."""
