"""Which names count as footage, and their order."""

from __future__ import annotations

import os
import re
from typing import Literal


def suffixes(text: str) -> frozenset[str]:
    return frozenset(f".{suffix}" for suffix in text.split())


VIDEO_SUFFIXES = suffixes(
    "mp4 m4v mov mkv webm avi ts mts m2ts m2t mpg mpeg m2v vob wmv asf flv f4v ogv 3gp 3g2 mxf gif "
    "h264 264 avc h265 265 hevc mjpeg mjpg dv ivf y4m nut dav qt divx mpe m1v mpv m2p tod rm rmvb "
    "h261 h263 h266 266 vvc vc1 obu av1 mj2 wtv gxf nsv dnxhd dnxhr ser cine ifv bik flc"
)
FIRST_RELEASE_IMAGES = suffixes("jpg jpeg jpe jfif png webp bmp tif tiff avif ppm pgm")
IMAGE_SUFFIXES = FIRST_RELEASE_IMAGES | suffixes(
    "heic heif hif avifs apng mpo jp2 j2k j2c jpf jpx pbm pnm pfm pam qoi tga dib pcx dcx dds psd "
    "sgi ras ico icns blp xbm xpm exr dpx"
)
_PAGE = re.compile(r"(.+)#([1-9][0-9]{0,8})", re.DOTALL)
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def page_name(file: str, page: int) -> str:
    """A file's first picture has the file's own name."""
    return f"{file}#{page}" if page else file


def split_page(name: str) -> tuple[str, int]:
    """`a.tif#2` is page 2 of `a.tif`."""
    found = _PAGE.fullmatch(name) if "#" in name else None
    return (found[1], int(found[2])) if found else (name, 0)


def kind_of(name: str) -> Literal["video", "image"] | None:
    """By the name alone. `kinds.kind_at` also looks inside."""
    suffix = suffix_of(name)
    return "video" if suffix in VIDEO_SUFFIXES else "image" if suffix in IMAGE_SUFFIXES else None


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts `frame_2` before `frame_10`, whatever the letter case and the extension."""
    stem = os.path.splitext(name)[0] if kind_of(name) else name
    parts = re.split(r"(\d+)", stem.casefold())
    return [int(part) if odd % 2 else part for odd, part in enumerate(parts)], name


def path_key(path: str) -> list[tuple[list[str | int], str]]:
    """Natural order for the relative paths of sources: a folder comes before what it holds."""
    return [] if path == "." else [natural_key(part) for part in path.split("/")]
