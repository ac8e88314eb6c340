"""The process's own memory."""

import ctypes
import platform


def return_freed_memory() -> None:
    """glibc keeps what a closed session has freed, in pieces too small for the next one."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
