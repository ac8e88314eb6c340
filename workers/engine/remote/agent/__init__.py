"""Runs on the host, on Python 3.8 or later, with only NumPy and a runtime."""
