"""Detect's Tracks page."""
