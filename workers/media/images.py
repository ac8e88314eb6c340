"""Still images and their pages, as upright 8-bit RGB."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from workers.core.frames import Levels, Pixels
from workers.core.storage import Closing, write_bytes
from workers.media import levels as grey
from workers.media.files import UnreadableError, cause, reading, stamp
from workers.media.kinds import HEAD_BYTES, ffmpeg_image_codec, is_heif
from workers.media.names import kind_of

MAX_PIXELS = 1 << 27  # 134 million: four times 8K
MAX_IMAGE_BYTES = 1 << 30
MAX_PAGES = 100_000

# Pillow would otherwise try every format that it knows, and some of those start other programs.
_FORMATS = (
    *("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "PPM", "GIF", "JPEG2000", "QOI", "PSD"),
    *("DDS", "PCX", "DCX", "SGI", "SUN", "ICO", "ICNS", "BLP", "XBM", "XPM"),
)
_UNSIGNED = {".tga": "TGA", ".dib": "DIB"}  # any bytes might pass for these
# Not PSD, whose frames are layers, nor a .jpg, whose further pictures are previews and gain maps.
_PAGED = ("PNG", "WEBP", "AVIF", "HEIF", "GIF", "DCX")
_STREAM_BYTES = 16 << 20
_PREVIEW_OR_MASK = 0b101  # in a TIFF's NewSubfileType
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides


def read_image(path: Path) -> Pixels:
    """The file's first picture."""
    with open_image(path) as image:
        if not (bits := image.bits(0)):
            return image.decode(0)
        levels = grey.stored_for_image(path) or grey.covering([image.value_range(0)], bits)
        return image.decode(0, levels)


def write_png(path: Path, pixels: Pixels) -> None:
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG", compress_level=3)
    write_bytes(path, encoded.getvalue())


def check_pixels(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableError(path, f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")


@contextmanager
def open_image_file(path: Path) -> Iterator[BinaryIO]:
    size = stamp(path)[0]
    if size == 0:
        raise UnreadableError(path, "the file is empty")
    if size > MAX_IMAGE_BYTES:
        raise UnreadableError(path, f"it is over the limit of {MAX_IMAGE_BYTES >> 20} MB")
    with reading(path), path.open("rb") as file:
        yield file


@contextmanager
def open_image(path: Path) -> Iterator[ImageFile]:
    with open_image_file(path) as file, ImageFile(file, path) as image:
        yield image


class ImageFile(Closing):
    """The pictures in one file, which must stay open meanwhile. Pages count from 0."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path = file, path
        self._places = [0]  # Pillow's number for each page that has been found
        with _explained(path):
            self._image = _open(file, path)
            paged = self._image.format in _PAGED or path.suffix.lower() == ".mpo"
            self._count = getattr(self._image, "n_frames", 1) if paged else 1
        if self._count > MAX_PAGES:
            raise UnreadableError(path, f"it is over the limit of {MAX_PAGES:,} pages")

    def close(self) -> None:
        self._image.__exit__(None, None, None)  # `close` would close the caller's file too

    def all_bits(self) -> list[int]:
        """`bits` for each page. A TIFF that breaks off ends with a page that cannot be read."""
        if self._image.format != "TIFF":
            return [self.bits(0)] * self._count
        found: list[int] = []
        try:
            with _explained(self._path):
                while self._find(len(found)):
                    found.append(_bits(self._image))
        except UnreadableError:
            found.append(0)
        return found

    def bits(self, page: int) -> int:
        """16 or 32 for grey that needs levels to be shown; 0 for any other picture."""
        with self._at(page) as image:
            return _bits(image)

    def is_deep_colour(self) -> bool:
        """Pillow keeps only the upper 8 bits of these. Ask before anything is decoded."""
        stored = str([tile.args for tile in getattr(self._image, "tile", ())][:1])
        return not _bits(self._image) and bool(re.search(";16[BLN]", stored))

    def size(self, page: int) -> tuple[int, int]:
        """Width and height as displayed."""
        with self._at(page) as image:
            if image.format == "TIFF":
                image.load()  # Pillow turns these itself
            width, height = image.size
            return (height, width) if _orientation(image) >= 5 else (width, height)

    def value_range(self, page: int) -> Levels:
        with self._at(page) as image:
            return grey.value_range(np.asarray(image, np.float32))

    def decode(self, page: int, levels: Levels | None = None, at_least: int = 0) -> Pixels:
        """`at_least` allows a quicker, smaller picture, whose sides are that long or longer."""
        with self._at(page) as image:
            if at_least and self._count == 1:
                image.draft(None, (at_least, at_least))
            image.load()
            turn = _UPRIGHT.get(_orientation(image))
            rgb = _to_rgb(image, levels)
            return np.array(rgb if turn is None else rgb.transpose(turn))

    @contextmanager
    def _at(self, page: int) -> Iterator[Image.Image]:
        with _explained(self._path):
            if self._image.format == "TIFF":
                if not self._find(page):
                    raise UnreadableError(self._path, f"it has no page {page}")
            elif self._count > 1:
                if self._image.format == "PNG" and page < self._image.tell():
                    self._image = _open(self._file, self._path)  # Pillow cannot rewind midway
                self._image.seek(page)
            check_pixels(self._path, *self._image.size)
            yield self._image

    def _find(self, page: int) -> bool:
        """Move to a page of a TIFF, past previews and masks. False if it has fewer."""
        place = self._places[-1]
        while len(self._places) <= page:
            place += 1
            try:
                self._image.seek(place)
            except EOFError:
                return False
            if not self._image.getexif().get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK:
                self._places.append(place)
        self._image.seek(self._places[page])
        return True


def _open(file: BinaryIO, path: Path) -> Image.Image:
    file.seek(0)
    head = file.read(HEAD_BYTES)
    file.seek(0)
    if codec := ffmpeg_image_codec(head):
        from workers.media.video.stills import decode_still  # FFmpeg is slow to load

        return decode_still(file.read(), codec)
    if is_heif(head):
        from pillow_heif import HeifImageFile

        return HeifImageFile(file)
    if head.startswith(b"\xff\xd8") and kind_of(path.name) is None:
        # Only its name would tell Motion JPEG from a photograph, which may hold a preview too.
        if file.read(_STREAM_BYTES).count(head[:16]) > 2:
            raise UnreadableError(path, "it is a stream of JPEGs; end its name in .mjpeg")
        file.seek(0)
    unsigned = _UNSIGNED.get(path.suffix.lower())
    return Image.open(file, formats=(*_FORMATS, unsigned) if unsigned else _FORMATS)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UnreadableError:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableError(path, f"it is over the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise UnreadableError(path, "it is not an image, or its header is damaged") from error
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnreadableError(path, f"the image is damaged ({cause(error)})") from error


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # broken metadata does not spoil the picture
        return 1
    return int(value) if value in _UPRIGHT else 1


def _bits(image: Image.Image) -> int:
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return 16
    return 32 if image.mode in ("I", "F") else 0


def _to_rgb(image: Image.Image, levels: Levels | None) -> Image.Image:
    if _bits(image):  # `convert` would clip these to white
        values = np.asarray(image, np.float32)
        image = Image.fromarray(grey.to_bytes(values, levels or _own_levels(values, image.mode)))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def _own_levels(values: grey.Values, mode: str) -> Levels:
    """The first release's scale, by which the frames that it stored are still shown."""
    greatest = float(values.max(initial=0, where=np.isfinite(values)))
    if mode == "F":
        return 0.0, 1.0 if greatest <= 1 else max(255.0, greatest)
    return 0.0, max(65535.0, greatest)
