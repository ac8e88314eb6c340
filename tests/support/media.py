"""Small videos and frame folders for tests. `numbered` pictures say which frame they are."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

BITS = 12


def numbered(number, size=(96, 64)):
    """A picture with `number` as bars across its top, and a tint that goes with it below."""
    width, height = size
    pixels = np.empty((height, width, 3), np.uint8)
    pixels[:] = (60 + number * 37 % 140, 60 + number * 59 % 140, 60 + number * 83 % 140)
    bars = 20 + 215 * (number >> (np.arange(width) * BITS // width) & 1)
    pixels[: height // 4] = bars[None, :, None]
    pixels[height // 4 : height // 2] = 255 - bars[None, :, None]
    return pixels


def number_of(pixels):
    """The number of a `numbered` picture at any size, or None if it is smeared or turned."""
    height, width = pixels.shape[:2]
    columns = ((np.arange(BITS) + 0.5) * width / BITS).astype(int)
    upper, lower = (pixels[row, columns].mean(axis=1) for row in (height // 8, 3 * height // 8))
    if (abs(upper - lower) < 128).any():
        return None
    return int(((upper > lower) << np.arange(BITS)).sum())


def write_video(path, frames=30, fps=10, size=(96, 64), codec="libx264", options=None, times=None):
    """Encode RGB arrays, or that many `numbered` pictures. `times` are seconds for each frame."""
    if isinstance(frames, int):
        frames = (numbered(number, size) for number in range(frames))
    if options is None and codec == "libx264":
        options = {"crf": "14", "preset": "veryfast", "g": "12"}
    path.parent.mkdir(parents=True, exist_ok=True)
    rate = Fraction(fps).limit_denominator(1001)
    tick = 1 / rate if times is None else Fraction(1, 1000)
    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream(codec, rate, options or {})
        stream.codec_context.time_base = tick
        stream.thread_count = 1
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.height, stream.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = number if times is None else round(times[number] / tick)
            frame.time_base = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_images(folder, frames=5, size=(96, 64), name="frame_{}.png"):
    """Save RGB arrays, or that many `numbered` pictures, as a frame folder."""
    if isinstance(frames, int):
        frames = (numbered(number, size) for number in range(frames))
    folder.mkdir(parents=True, exist_ok=True)
    for number, pixels in enumerate(frames):
        Image.fromarray(pixels).save(folder / name.format(number))
    return folder


def write_still(path, codec, pixels, given, stored):
    """An image that Pillow cannot write. `given` and `stored` are FFmpeg's pixel formats."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width, encoder.pix_fmt = *pixels.shape[:2], stored
    frame = av.VideoFrame.from_ndarray(pixels, given).reformat(format=stored)
    path.write_bytes(b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)])))
