"""What a file holds: by its suffix, or where that says nothing, by its first bytes."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Literal

from workers.media.files import UnreadableError, reading, stamp
from workers.media.names import kind_of, split_page, suffix_of, suffixes

Kind = Literal["video", "image", "unsupported"]
HEAD_BYTES = 4096

# A data set has thousands of these, and opening each would slow its listing.
_NO_PICTURES = suffixes(
    "txt json jsonl xml csv tsv yaml yml toml ini cfg md html pdf log py db srt vtt xmp npy npz "
    "pkl mat h5 pt pth onnx safetensors pcd ply zip gz tar mp3 wav flac aac m4a mka wma opus"
)
# Most are TIFF files, of which Pillow would show the small preview.
_CAMERA_RAW = suffixes(
    "dng cr2 cr3 crw nef nrw arw srf sr2 raf orf rw2 rwl pef srw x3f 3fr fff iiq erf kdc dcr mef "
    "mos mrw gpr r3d braw ari crm mlv"
)
_UNSUPPORTED = {
    **dict.fromkeys(_CAMERA_RAW, "camera raw files are not read; develop it first"),
    **dict.fromkeys(
        suffixes("yuv nv12 nv21 i420 raw rgb bgr"), "it has no header that gives its size"
    ),
    **dict.fromkeys(suffixes("svg svgz eps wmf emf"), "drawings are not read; export it as PNG"),
    **dict.fromkeys(suffixes("m3u8 mpd ffconcat"), "playlists are not read; open their videos"),
    **dict.fromkeys(
        suffixes(
            "jxl jxr wdp jls bpg flif xcf ktx ktx2 dcm dicom nii nrrd fits czi nd2 lif svs ndpi "
            "seq csq ravi svo svo2 bag mcap"
        ),
        "its format is not read; convert it first",
    ),
}
_FFMPEG_IMAGES = {
    (b"SDPX", b"XPDS"): "dpx",
    (b"v/1\x01",): "exr",
    (b"#?RADIANCE", b"#?RGBE"): "hdr",
    (b"P7\nWIDTH",): "pam",
}
_HEIF = re.compile(rb".{4}ftyp(he[iv][cxms]|m[is]f1(?!.{4,32}avi[fs]))", re.DOTALL)
_IMAGE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|RIFF.{4}WEBP|II[*+]\0|MM\0[*+]|BM.{4}\0{4}|P[1-6fF]\s+[#0-9]"
    rb"|.{4}ftyp(avi[fs]|m[is]f1)|.{4}jP  \r\n.{10}jp[2x]|\xffO\xffQ|qoif|8BPS"
    rb"|\x01\xda[\0\1][\1\2]",
    re.DOTALL,
)
_VIDEO = re.compile(
    rb".{4}(ftyp(?!M4[ABP])|moov|mdat)|\x1aE\xdf\xa3|RIFF.{4}A[VM][IV] |0&\xb2u\x8ef|FLV\x01"
    rb"|\.RMF|GIF8[79]a|DHAV|DAHUA|IMKH|DKIF|YUV4MPEG2|nut/multi|\x06\x0e\+4\x02\x05"
    rb"|--[^\n]{1,72}\n(?i:content-type: *image/jpeg)"  # what a camera sends over HTTP
    rb"|OggS.{24,32}(\x80theora|fishead)"
    rb"|\0\0\x01[\xb0\xb3\xba]"  # MPEG streams
    rb"|\0\0\0\x01([\x27\x47\x67][\x42\x4d\x58\x64\x6e\x7a\xf4]|\x09.\0\0|[\x40\x46]\x01)"  # H.26x
    rb"|(G.{187}){12}|(.{4}G.{187}){12}",  # transport streams
    re.DOTALL,
)


def kind_at(path: Path | os.DirEntry[str]) -> Kind | None:
    """None for a file that holds no pictures. "unsupported" ones have a reason in `why_not`."""
    suffix = suffix_of(path.name)
    if (kind := kind_of(path.name)) or suffix in _NO_PICTURES:
        return kind
    if suffix not in _CAMERA_RAW:
        head = _head(Path(path))
        if is_heif(head) or _IMAGE.match(head) or ffmpeg_image_codec(head):
            return "unsupported" if split_page(path.name)[1] else "image"
        if _VIDEO.match(head):
            return "video"
        if head[128:132] == b"DICM":
            return "unsupported"
    return "unsupported" if suffix in _UNSUPPORTED else None


def why_not(name: str) -> str:
    if split_page(name)[1]:
        return "its name reads as a page of another file; rename it"
    return _UNSUPPORTED.get(suffix_of(name), _UNSUPPORTED[".dcm"])


def is_heif(head: bytes) -> bool:
    """AVIF, which Pillow reads by itself, does not count."""
    return bool(_HEIF.match(head))


def ffmpeg_image_codec(head: bytes) -> str | None:
    return next(
        (codec for starts, codec in _FFMPEG_IMAGES.items() if head.startswith(starts)), None
    )


def is_one_plain_picture(head: bytes, name: str) -> bool:
    """True only for one picture that needs no levels. It spares a listing most of its work."""
    if head.startswith(b"\x89PNG"):
        return b"IDAT" in head and b"acTL" not in head and head[24:26] != b"\x10\0"
    if head.startswith(b"RIFF"):
        return b"ANIM" not in head and b"ICCP" not in head
    if head.startswith(b"\xff\xd8"):
        return suffix_of(name) != ".mpo"
    return head.startswith(b"BM") or (head[4:12] == b"ftypavif" and b"avis" not in head)


def _head(path: Path) -> bytes:
    try:
        stamp(path)  # refuses a pipe
        with reading(path), path.open("rb") as file:
            return file.read(HEAD_BYTES)
    except UnreadableError:
        return b""
