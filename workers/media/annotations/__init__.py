"""What the tasks' labels share: the formats of labelling tools, and how a frame finds its own."""
