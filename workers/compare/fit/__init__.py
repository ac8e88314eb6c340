"""Finds the card keys that explain what a user's own pipeline saved."""
