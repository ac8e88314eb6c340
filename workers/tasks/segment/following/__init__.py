"""Objects that the user points at: their prompts, their stored masks, and following them."""
