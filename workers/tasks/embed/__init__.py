"""Images and texts as vectors. `workers.search` indexes them, and has the commands."""

COMMANDS: dict[str, str] = {}
