"""Nothing that holds pictures is left out in silence: other suffixes, pages and tiles."""

import struct

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image, TiffImagePlugin

from tests.support.media import number_of, numbered, write_images, write_still, write_video
from workers.core.errors import InputError, UsageError
from workers.core.frames import Frame, FrameRef
from workers.media import images
from workers.media.inputs import open_source, parse_frame, read_frame, read_frames, resolve_input
from workers.media.readers import open_reader
from workers.media.scan import scan_all
from workers.media.thumbnails import thumbnail


def pictures(*numbers):
    return [Image.fromarray(numbered(number)) for number in numbers]


def shown(path):
    frames = read_frames(resolve_input(path)[0])
    return [(f.file, number_of(f.pixels)) if isinstance(f, Frame) else None for f in frames]


def write_heic(path, pages, **options):
    heif = pillow_heif.HeifFile()
    for page in pages:
        heif.add_from_pillow(page)
    heif.save(path, enc_params={"preset": "ultrafast", "x265:pools": "none"}, **options)


def test_rarer_images_and_those_under_any_suffix_are_frames(tmp_path):
    names = ["0.jp2", "1.tga", "2.qoi", "3.pcx", "4.sgi", "5.dds", "6.pnm", "7.dib"]
    for name, picture in zip(names, pictures(*range(8)), strict=True):
        picture.save(tmp_path / name)
    for number, (name, kind) in enumerate([("8", "JPEG"), ("9.img", "PNG"), ("10.btf", "TIFF")], 8):
        pictures(number)[0].save(tmp_path / name, kind)
        names.append(name)
    write_heic(tmp_path / "11.HEIC", pictures(11))
    write_still(tmp_path / "12.dpx", "dpx", numbered(12), "rgb24", "gbrp10le")
    light = (numbered(13) / np.float32(255)) ** 2.2
    write_still(tmp_path / "13.exr", "exr", light, "gbrpf32le", "gbrpf32le")
    write_still(tmp_path / "14.hdr", "hdr", light, "gbrpf32le", "gbrpf32le")
    names += ["11.HEIC", "12.dpx", "13.exr", "14.hdr"]
    assert shown(tmp_path) == list(zip(names, [*range(14), 13], strict=True))
    for name in names[-2:]:
        assert abs(images.read_image(tmp_path / name).astype(int) - numbered(13))[32:].max() <= 6
    assert number_of(read_frame(parse_frame(str(tmp_path / "8"))).pixels) == 8


def test_an_exr_depth_map_keeps_its_metres(tmp_path):
    metres = np.repeat(np.float32([2, 4, 12]), 3).reshape(1, 3, 3)
    write_still(tmp_path / "a.exr", "exr", metres, "gbrpf32le", "gbrpf32le")
    assert open_source(tmp_path).levels == (2, 12)
    assert images.read_image(tmp_path / "a.exr")[0, :, 0].tolist() == [0, 51, 255]


def test_a_tiled_and_turned_heic_is_whole_and_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    lying = Image.fromarray(np.rot90(numbered(9, (192, 128))))
    write_heic(tmp_path / "a.heic", [lying], tile_size=64, exif=exif.tobytes())
    assert b"grid" in (tmp_path / "a.heic").read_bytes()
    ref = parse_frame(str(tmp_path / "a.heic"))
    assert (ref.source.width, ref.source.height) == (192, 128)
    assert number_of(read_frame(ref).pixels) == number_of(thumbnail(ref, 32)) == 9


@pytest.mark.parametrize("name", ["b.tif", "b.png", "b.webp", "b.avif", "b.mpo", "b.heic"])
def test_every_page_is_a_frame(tmp_path, cli, name):
    folder = write_images(tmp_path / "f", [numbered(7)], name="c.jpg")
    first, *rest = pictures(1, 2, 3)
    if name.endswith("heic"):
        write_heic(folder / name, [first, *rest], primary_index=1)
    else:
        first.save(folder / name, save_all=True, append_images=rest)
    assert shown(folder) == [(name, 1), (f"{name}#1", 2), (f"{name}#2", 3), ("c.jpg", 7)]
    with open_reader(open_source(folder)) as reader:
        frames = [reader.frame(index) for index in (1, 0, 2, 1, 3)]
    assert [number_of(frame.pixels) for frame in frames] == [2, 1, 3, 2, 7]
    assert len({frame.key for frame in frames}) == 4
    assert [number_of(thumbnail(frame.ref, 32)) for frame in frames] == [2, 1, 3, 2, 7]
    last = parse_frame(f"{folder / name}#2")
    assert number_of(read_frame(last).pixels) == 3 and str(last) == f"{folder / name}#2"
    with pytest.raises(UsageError, match="3 frames"):
        parse_frame(str(folder / name))
    cli("frame", folder, "-o", tmp_path / "out")
    saved = {p.stem: number_of(images.read_image(p)) for p in (tmp_path / "out").iterdir()}
    assert saved == {"b": 1, "b_000001": 2, "b_000002": 3, "c": 7}


def test_previews_are_no_pages_and_a_page_that_is_cut_off_is_reported(tmp_path):
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as stack:
        for picture, kind in zip(pictures(1, 9, 2, 3), (0, 1, 2, 0), strict=True):
            picture.save(stack, "TIFF", tiffinfo={254: kind})
            stack.newFrame()
    first, preview = pictures(4, 9)
    first.save(tmp_path / "b.jpg", "MPO", save_all=True, append_images=[preview])
    assert shown(tmp_path) == [("a.tif", 1), ("a.tif#1", 2), ("a.tif#2", 3), ("b.jpg", 4)]
    data = (tmp_path / "a.tif").read_bytes()
    (tmp_path / "a.tif").write_bytes(data[: len(data) * 5 // 8])
    with pytest.warns(UserWarning):
        assert shown(tmp_path) == [("a.tif", 1), None, None, ("b.jpg", 4)]


def test_a_stack_is_opened_once_for_all_its_pages(tmp_path, monkeypatch):
    first, *rest = pictures(*range(20))
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    sets, opened, real = resolve_input(tmp_path)[0], [], images._open
    monkeypatch.setattr(images, "_open", lambda *given: opened.append(1) or real(*given))
    assert [number_of(frame.pixels) for frame in read_frames(sets)] == list(range(20))
    assert len(opened) == 1


def write_dav(path, count):
    """A Dahua recording: each H.264 picture between a header, which has its size, and a trailer."""
    raw = write_video(path.with_name(".raw.h264"), count, options={"bf": "0", "g": "6"})
    with av.open(str(raw)) as video, path.open("wb") as file:
        for number, packet in enumerate(filter(lambda p: p.size, video.demux())):
            extension = struct.pack("8B", 0x80, 0, 96 // 8, 64 // 8, 0x81, 0, 8, 10)
            size = struct.pack("<I", 40 + packet.size)
            times = struct.pack(
                "<IH", (25 << 26) + (3 << 22) + (2 << 17) + number // 10, number * 100
            )
            kind = b"\xfd\0\0\0" if packet.is_keyframe else b"\xfc\0\0\0"
            header = b"DHAV" + kind + struct.pack("<I", number) + size + times + b"\x08\0"
            file.write(header + extension + bytes(packet) + b"dhav" + size)


def test_videos_under_other_suffixes_are_listed_and_exact(tmp_path):
    write_dav(tmp_path / "a.dav", 14)
    for suffix, other in {
        "mp4": "lrv",
        "mkv": "bin",
        "ts": "trp",
        "h264": "raw",
        "avi": "1",
    }.items():
        write_video(tmp_path / f"b.{suffix}", 14).rename(tmp_path / f"b.{other}")
    write_video(tmp_path / "c.wtv", 14, fps=25, codec="mpeg2video")
    sources, skipped = scan_all(tmp_path)
    assert len(sources) == 7 and not skipped
    for source in sources:
        assert (source.frames, source.warning) == (14, ""), source.path
        with open_reader(source) as reader:
            assert [number_of(reader.frame(n).pixels) for n in (13, 2, 7, 0)] == [13, 2, 7, 0]


def test_jpegs_that_are_joined_into_a_stream_do_not_pass_for_one_image(tmp_path):
    jpegs = [
        path.read_bytes() for path in sorted(write_images(tmp_path, 6, name="{}.jpg").iterdir())
    ]
    (joined := tmp_path / "camera.dat").write_bytes(b"".join(jpegs))
    with pytest.raises(InputError, match=r"end its name in \.mjpeg"):
        open_source(joined)
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
    (sent := tmp_path / "video.cgi").write_bytes(b"".join(part % (len(j), j) for j in jpegs))
    assert [source.path for source in scan_all(tmp_path)[0]] == [".", "video.cgi"]
    for path in (joined.rename(joined.with_suffix(".mjpeg")), sent):
        with open_reader(open_source(path)) as reader:
            assert [number_of(reader.frame(n).pixels) for n in (5, 0, 3)] == [5, 0, 3]


def test_other_media_is_skipped_with_a_reason_and_the_rest_is_ignored(tmp_path, cli):
    write_images(tmp_path, 1)
    pictures(1)[0].save(tmp_path / "a.NEF", "TIFF")
    pictures(1)[0].save(tmp_path / "frame_0.png#1", "PNG")
    (tmp_path / "scan").write_bytes(bytes(128) + b"DICM")
    for name in ("b.yuv", "c.jxl", "d.dav", "notes.txt", "Thumbs.db", "cloud.bin", "README"):
        (tmp_path / name).write_text("Please keep. BMW, GIFs and MMs: P1 is parked.")
    listed = cli("ls", tmp_path, "--json").json
    assert [source["frames"] for source in listed["sources"]] == [1]
    reasons = {item["path"]: item["reason"] for item in listed["skipped"]}
    assert set(reasons) == {"a.NEF", "b.yuv", "c.jxl", "d.dav", "frame_0.png#1", "scan"}
    assert "raw" in reasons["a.NEF"] and "size" in reasons["b.yuv"]
    with pytest.raises(InputError, match=r"a\.NEF: camera raw"):
        open_source(tmp_path / "a.NEF")


def test_a_video_says_what_its_frames_do_not_show(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        streams = [container.add_stream("ffv1", 10) for _ in range(2)]
        for stream in streams:
            stream.width, stream.height, stream.pix_fmt = 16, 16, "gray16le"
        for number in range(3):
            for stream in streams:
                frame = av.VideoFrame.from_ndarray(np.zeros((16, 16), np.uint16), "gray16le")
                frame.pts = number
                container.mux(stream.encode(frame))
    source = open_source(tmp_path / "a.mkv")
    assert "2 video streams" in source.warning and "16-bit" in source.warning
    assert read_frame(FrameRef(source, 2)).pixels.shape == (16, 16, 3)
