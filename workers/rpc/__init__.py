"""Requests and replies between our processes, here and on hosts."""
