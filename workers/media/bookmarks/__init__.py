"""Bookmarks and saved searches. They are filed by content, so they follow files that move."""
