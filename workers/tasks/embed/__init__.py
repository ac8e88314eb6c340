"""Images and texts as vectors. `workers.search` indexes and searches them."""

COMMANDS = {"rankings": "Show how engines rank the same frames for one query"}
