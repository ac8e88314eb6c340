"""Text that people type or save, and text that goes back out to them."""

from __future__ import annotations

import codecs
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from workers.core.errors import InputError

MAX_TEXT_BYTES = 16 << 20
MAX_PROMPT_CHARACTERS = 4000


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A hand-saved file as text with `\\n` line ends: UTF-8 or UTF-16, with or without a BOM."""
    data = bytearray()
    try:
        size = path.stat().st_size  # 0 for a pipe, however much it holds
        with path.open("rb") as file:
            while size <= max_bytes and (block := file.read(1 << 20)):
                data += block
                size = len(data)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if size > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes >> 20} MB.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text.", "Save it as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text.", "Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def composed(name: str) -> str:
    """`é` as one character. macOS writes names with the accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def name_key(name: str) -> str:
    """What a name shares with itself in another letter case or Unicode form."""
    return composed(composed(name).casefold())


def check_prompt(prompt: str) -> str:
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise InputError(
            f"The prompt has {len(prompt):,} characters; the limit is {MAX_PROMPT_CHARACTERS:,}."
        )
    return prompt


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: Sequence[str], most: int = 3) -> str:
    """`a, b, c and 2 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def csv_cell(value: object) -> object:
    """A value that a spreadsheet will not run as a formula."""
    if isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value


def file_stem(name: str) -> str:
    """A user's text as one harmless part of a path."""
    cleaned = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name).strip(" .")
    return cleaned.encode(errors="replace")[:180].decode(errors="ignore") or "_"


def clock(seconds: float) -> str:
    """`01:13.81`, or `1:01:13.81` from an hour on."""
    minutes, hundredths = divmod(round(max(seconds, 0) * 100), 6000)
    hours, minutes = divmod(minutes, 60)
    text = f"{minutes:02}:{hundredths / 100:05.2f}"
    return f"{hours}:{text}" if hours else text


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
