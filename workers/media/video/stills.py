"""Still images that FFmpeg reads and Pillow does not."""

from __future__ import annotations

from typing import Any

import av
import numpy as np
from PIL import Image

from workers.media.images import MAX_PIXELS


def decode_still(data: bytes, codec: str) -> Image.Image:
    """Deep grey keeps its values, and so does a depth map that fills three equal channels."""
    context = av.CodecContext.create(codec, "r")
    assert isinstance(context, av.VideoCodecContext)
    context.options = {"max_pixels": str(MAX_PIXELS)}
    picture, *_ = [*context.decode(av.Packet(data)), *context.decode(None)]
    if codec not in ("exr", "hdr"):
        is_deep_grey = picture.format.name.startswith("gray1")
        return Image.fromarray(picture.to_ndarray(format="gray16le" if is_deep_grey else "rgb24"))
    planes = [_floats(picture, number) for number in range(len(picture.planes))][:3]
    if len(planes) < 3 or all(np.array_equal(planes[0], p, equal_nan=True) for p in planes[1:]):
        return Image.fromarray(planes[0])
    green, blue, red = planes
    light = np.nan_to_num(np.dstack([red, green, blue])).clip(0, 1)
    srgb = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray((255 * srgb).round().astype(np.uint8))


def _floats(picture: av.VideoFrame, number: int) -> np.ndarray:
    """Read directly, since FFmpeg's conversions clip to 0..1."""
    name = picture.format.name
    if not (name.startswith(("gbr", "gray")) and ("f16" in name or "f32" in name)):
        raise ValueError(f"its pixel format, {name}, is not read")
    plane: Any = picture.planes[number]  # its stub does not say that it is a buffer
    values = np.frombuffer(plane, np.float16 if "f16" in name else np.float32)
    return values.reshape(picture.height, -1)[:, : picture.width].astype(np.float32)
