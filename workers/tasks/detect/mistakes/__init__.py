"""What a detector got wrong; and with no labels, which frames are worth labelling."""
