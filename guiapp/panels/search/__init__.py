"""The Search panel: index the folder, and find frames by text or by picture."""
