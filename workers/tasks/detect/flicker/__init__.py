"""Objects that flicker, vanish or change on one engine and not on the other."""
