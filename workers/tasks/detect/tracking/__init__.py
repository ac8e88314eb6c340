"""Follows a detector's boxes from frame to frame, and counts what crosses lines and zones."""
