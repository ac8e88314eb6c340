"""Jobs that misbehave, for `test_child`."""

import os
import sys
import time
from pathlib import Path

from workers.core.errors import InputError


def chatty(count):
    print("a library prints")
    os.write(1, b"and so does C\n")
    yield from range(count)
    raise InputError("a.mp4 is bad", "Mend it.")


def crash(_):
    yield os.getpid()
    os.abort()


def endless(mark):
    try:
        while True:
            yield os.getpid()
            time.sleep(0.01)
    finally:
        Path(mark).touch()


def holds_the_lock(seconds):
    """It computes, and no other thread runs, as in a library that never releases the GIL."""
    sys.setswitchinterval(600)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass
    sys.setswitchinterval(0.005)
    yield os.getpid()


def stuck(_):
    yield os.getpid()
    time.sleep(600)
