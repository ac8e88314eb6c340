"""The user's own labels. They are filed by content, so they follow files that move."""
