"""What the panels share: the selection, the player, the jobs. No widgets."""
