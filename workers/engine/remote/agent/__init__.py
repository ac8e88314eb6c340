"""Runs on the host, on Python 3.8 or later, with only NumPy and a runtime."""

import importlib.util
import sys

if importlib.util.find_spec("numpy") is None:
    sys.exit("NumPy is not installed for " + sys.executable)
