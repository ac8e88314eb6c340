"""Scanning, frame folders, images, and files that change."""

import importlib.util
import io
import json
import os
import random
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support import SHARED
from tests.support.media import number_of, numbered, write_images, write_video
from workers.core.errors import InputError, UsageError
from workers.core.frames import Frame, FrameRef, Sampling, UnreadableFrame
from workers.media import files, listing
from workers.media import scan as scanning
from workers.media.images import read_image
from workers.media.inputs import (
    frame_sets,
    open_source,
    parse_frame,
    read_frame,
    read_frames,
    resolve_input,
    sample,
)
from workers.media.names import natural_key
from workers.media.readers import open_reader
from workers.media.scan import refresh, scan, scan_all
from workers.media.thumbnails import thumbnail
from workers.media.writer import VideoWriter


def numbers(frames):
    return [number_of(frame.pixels) if isinstance(frame, Frame) else None for frame in frames]


def test_the_awkward_library(tmp_path, data, cli):
    if shutil.which("ffmpeg") is None:
        pytest.skip("needs the ffmpeg program")
    spec = importlib.util.spec_from_file_location("awkward", SHARED / "tools" / "awkward_media.py")
    awkward = importlib.util.module_from_spec(spec)
    exec(compile(Path(spec.origin).read_text("utf-8"), spec.origin, "exec"), vars(awkward))
    awkward.make(tmp_path)
    library, expected = tmp_path / "library", json.loads((tmp_path / "expected.json").read_bytes())
    before = sorted(library.rglob("*"))

    listed = cli("ls", library, "--json").json
    assert sorted(item["path"] for item in listed["skipped"]) == expected["skipped"]
    assert {
        s["path"]: (s["kind"], s["frames"], s["width"], s["height"]) for s in listed["sources"]
    } == {
        s["path"]: (s["kind"], len(s["codes"]), s["width"], s["height"])
        for s in expected["sources"]
    }
    for source in expected["sources"]:
        shuffled = random.Random(0).sample([*enumerate(source["codes"])], len(source["codes"]))
        with open_reader(open_source(library / source["path"])) as reader:
            for index, code in shuffled:
                picture = Image.fromarray(reader.frame(index).pixels)
                assert awkward.check(picture, code, source) is None, (source["path"], index)
    assert sorted(library.rglob("*")) == before


def test_natural_order():
    names = ["cover.png", "frame_2.JPG", "Frame_10.bmp", "img.jpg", "img (2).jpg", "img (11).jpg"]
    assert sorted(set(names), key=natural_key) == names


@given(st.lists(st.integers(0, 10**12), unique=True), st.text(max_size=6))
def test_numbers_sort_by_value(values, other):
    names = [f"f_{value}.png" for value in values]
    ordered = sorted([*names, other], key=natural_key)
    assert [name for name in ordered if name != other] == [f"f_{v}.png" for v in sorted(values)]


def test_odd_names_and_every_image_format(tmp_path):
    folder = tmp_path / "<b>帧 [1] #2 %d"
    folder.mkdir()
    for number, suffix in enumerate(["jpg", "JPEG", "png", "webp", "bmp", "tif", "TIFF", "avif"]):
        Image.fromarray(numbered(number)).save(folder / f"-{number} #1 %03d.{suffix}")
    write_video(tmp_path / "a.mp4").rename(tmp_path / os.fsdecode(b"http:caf\xe9 #3.mp4"))
    (images, video), skipped = resolve_input(tmp_path, Sampling(fps=1))
    frames = list(read_frames([images, video]))
    assert (numbers(frames), skipped) == ([*range(8), 0, 10, 20], [])
    assert frames[2].file == f"{folder.name}/-2 #1 %03d.png"
    for frame in frames:
        assert number_of(read_frame(parse_frame(str(frame.ref))).pixels) == frame.ref.index
        assert number_of(thumbnail(frame.ref, 48)) == frame.ref.index
    assert parse_frame(str(tmp_path / frames[2].file)).source.kind == "image"


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_orientation(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(numbered(9))).save(path := tmp_path / f"a.{suffix}", exif=exif)
    ref = parse_frame(str(path))
    assert (ref.source.width, ref.source.height) == (96, 64)
    assert number_of(read_image(path)) == number_of(thumbnail(ref, 32)) == 9


@pytest.mark.parametrize(
    ("name", "level"),
    [("a.png", np.uint16(32896)), ("a.tif", np.uint16(32896)), ("a.tif", np.float32(0.502))],
)
def test_deep_grey_is_scaled(tmp_path, name, level):
    Image.fromarray(np.full((2, 2), level)).save(tmp_path / name)
    assert read_image(tmp_path / name).tolist() == [[[128] * 3] * 2] * 2


def test_a_corrupt_image_keeps_its_place(tmp_path, cli):
    folder = write_images(tmp_path / "f", 5)
    (folder / "frame_0.png").write_bytes(b"")
    (folder / "frame_3.png").write_bytes((folder / "frame_3.png").read_bytes()[:90])
    (frames,), _ = resolve_input(folder)
    assert numbers(read_frames([frames])) == [None, 1, 2, None, 4]
    assert "frame_0.png" in frames.source.warning and frames.source.width == 96
    outcome = cli("frame", folder, 4, 3, "-o", tmp_path / "out", expect=1)
    assert "frame_3.png" in outcome.err
    assert [number_of(read_image(path)) for path in (tmp_path / "out").iterdir()] == [4]


@pytest.mark.filterwarnings("ignore")
def test_the_pixel_limit_is_applied_before_decoding(tmp_path):
    data = bytearray((write_images(tmp_path, 1) / "frame_0.png").read_bytes())
    for side in (12_000, 100_000):
        data[16:24] = struct.pack(">II", side, side)
        data[29:33] = zlib.crc32(data[12:29]).to_bytes(4)
        (tmp_path / "frame_0.png").write_bytes(data)
        with pytest.raises(InputError, match=r"frame_0\.png.*limit"):
            read_image(tmp_path / "frame_0.png")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF"])
def test_random_damage_to_an_image(tmp_path, kind):
    Image.fromarray(numbered(1)).save(encoded := io.BytesIO(), kind)
    for seed in range(25):
        chance, data = random.Random(seed), bytearray(encoded.getvalue())
        data[chance.randrange(min(len(data), 200))] = chance.randrange(256)
        (tmp_path / "a.png").write_bytes(data)
        try:
            assert read_image(tmp_path / "a.png").shape[2] == 3
        except InputError as error:
            assert "a.png" in error.message


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
def test_links_pipes_and_clutter(tmp_path):
    root, outside = write_images(tmp_path / "root", 2), write_images(tmp_path / "outside", 3)
    write_images(root / "real", 1)
    write_images(root / ".hidden", 1)
    (root / "real" / "up").symlink_to(root)
    (root / "alias").symlink_to(root / "real")
    (root / "other").symlink_to(outside)
    (outside / "again").symlink_to(outside)
    (root / "self").symlink_to("self")
    (root / "gone.mp4").symlink_to("nothing")
    os.mkfifo(root / "pipe.mp4")
    (root / "notes.txt").write_text("hello")
    sources, skipped = scan_all(root)
    assert [(s.path, s.frames) for s in sources] == [(".", 2), ("other", 3), ("real", 1)]
    assert [s.path for s in skipped] == [
        "alias",
        "gone.mp4",
        "other/again",
        "pipe.mp4",
        "real/up",
        "self",
    ]


def test_an_unreadable_folder_is_reported(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if Path(path).name == "a":
            raise PermissionError(13, "Permission denied")
        return real(path)

    write_images(tmp_path / "a")
    write_images(tmp_path / "b")
    monkeypatch.setattr(os, "scandir", scandir)
    (source,), (skipped,) = scan_all(tmp_path)
    assert (source.path, skipped.path, skipped.reason) == ("b", "a", "permission denied")


def test_results_stream_and_large_new_videos_come_last(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4")
    write_images(tmp_path / "b")
    monkeypatch.setattr(scanning, "_SLOW_BYTES", 10)
    assert [item.path for item in scan(tmp_path)] == ["b", "a.mp4"]
    found = scan(tmp_path)
    assert next(found).path == "a.mp4"
    shutil.rmtree(tmp_path / "b")
    assert "no such file" in next(found).reason


def test_fingerprints_follow_the_content(tmp_path):
    write_video(tmp_path / "one" / "a.mp4")
    write_images(tmp_path / "one" / "b")
    copy = shutil.copytree(tmp_path / "one", tmp_path / "two", copy_function=shutil.copyfile)
    (copy / "a.mp4").rename(copy / "a2.mp4")
    (copy / "b").rename(copy / "b2")
    original = [source.fingerprint for source in scan(tmp_path / "one")]
    assert [source.fingerprint for source in scan(copy)] == original
    write_video(copy / "a2.mp4", 31)
    Image.fromarray(numbered(7)).save(copy / "b2" / "frame_2.png")
    assert {source.fingerprint for source in scan(copy)}.isdisjoint(original)


@given(st.integers(40_000, 400_000), st.sampled_from([0, -1]))
def test_a_sampled_digest_covers_both_ends(size, at):
    data = bytearray(size)
    before = files.digest(io.BytesIO(data), 12 << 10)
    data[at] = 1
    assert files.digest(io.BytesIO(data), 12 << 10) != before


@pytest.mark.parametrize("suffix", ["bmp", "tif", "ppm", "png"])
def test_one_retouched_pixel_in_a_large_folder_is_noticed(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(listing, "_FOLDER_BUDGET", 0)
    path, pixels = tmp_path / f"a.{suffix}", np.zeros((200, 200, 3), np.uint8)
    Image.fromarray(pixels).save(path, compress_level=0)
    size, ref = path.stat().st_size, FrameRef(open_source(tmp_path), 0)
    thumbnail(ref, 32)
    pixels[50, 50] = 255
    Image.fromarray(pixels).save(path, compress_level=0)
    os.utime(path, (1, 1))  # two writes may fall in one tick of the clock
    assert path.stat().st_size == size
    assert refresh(ref.source).fingerprint != ref.source.fingerprint
    with pytest.raises(files.SourceChangedError):
        thumbnail(ref, 32)


@pytest.mark.parametrize("change", ["replace", "grow", "remove"])
def test_a_changed_video_never_gives_a_stale_picture(tmp_path, change):
    path = write_video(tmp_path / "a.ts")
    source = open_source(path)
    ref = FrameRef(source, 3)
    thumbnail(ref, 32)
    with open_reader(source) as reader:
        os.utime(path, (1, 1))
        assert number_of(reader.frame(3).pixels) == 3 and refresh(source) == source
        if change == "remove":
            path.unlink()
        else:
            more = write_video(tmp_path / "b.ts", map(numbered, range(30, 40))).read_bytes()
            path.write_bytes((path.read_bytes() if change == "grow" else b"") + more)
            assert refresh(source).frames == (40 if change == "grow" else 10)
        for attempt in (
            lambda: reader.frame(3),
            lambda: thumbnail(ref, 32),
            lambda: read_frame(ref),
        ):
            with pytest.raises(InputError, match=r"a\.ts"):
                attempt()


def test_images_stay_tied_to_their_files(tmp_path):
    (frames,), _ = resolve_input(write_images(tmp_path, 4))
    thumbnail(FrameRef(frames.source, 2), 32)
    (tmp_path / "frame_1.png").unlink()
    Image.fromarray(numbered(9)).save(tmp_path / "frame_2.png")
    Image.fromarray(numbered(9)).save(tmp_path / "a.png")
    listing.listing_of.cache_clear()  # as in another process
    found = list(read_frames([frames]))
    assert numbers(found) == [0, None, None, 3]
    assert isinstance(found[2], UnreadableFrame) and "changed" in found[2].reason
    with pytest.raises(files.SourceChangedError):
        thumbnail(FrameRef(frames.source, 2), 32)


def test_footage_opens_with_no_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FRAMESCOPE_HOME", str(tmp_path / "file" / "home"))
    ref = parse_frame(f"{write_video(tmp_path / 'a.mp4', 23)}#17")
    assert number_of(thumbnail(ref, 32)) == 17


def test_sampling_follows_the_timestamps(tmp_path):
    video = open_source(write_video(tmp_path / "a.mkv", 7, times=[0, 0.1, 0.5, 0.6, 3, 3.1, 3.6]))
    assert sample(video, Sampling(fps=2)).indices.tolist() == [0, 2, 4, 6]
    assert len(sample(video, Sampling(fps=1e300))) == 7
    assert sample(video, Sampling(every=3)).indices.tolist() == [0, 3, 6]
    assert len(sample(open_source(write_images(tmp_path / "f")), Sampling(fps=0.1))) == 5
    (grouped,) = frame_sets(FrameRef(video, index) for index in (5, 1, 5))
    assert grouped.indices.tolist() == [1, 5]


def test_bad_requests_say_why(tmp_path, cli):
    video = write_video(tmp_path / "a.mp4")
    assert "0 to 29" in cli("frame", video, 1, 30, "-o", tmp_path / "out", expect=2).err
    assert not (tmp_path / "out").exists()
    assert "nowhere" in cli("ls", tmp_path / "nowhere", expect=2).err
    assert "00:03.00" in cli("ls", tmp_path).out
    with pytest.raises(UsageError, match="#0"):
        parse_frame(str(video))
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="holds no video or image"):
        resolve_input(tmp_path / "empty")


@pytest.mark.parametrize("name", ["%d <b>.mp4", "a.webm"])
def test_writer(tmp_path, name):
    with VideoWriter(tmp_path / name, 30000 / 1001) as video:
        for number, size in enumerate([(97, 65), (194, 130), (97, 65)]):
            video.write(numbered(number, size))
        assert not (tmp_path / name).exists()
    frames = list(read_frames(resolve_input(tmp_path / name)[0]))
    assert numbers(frames) == [0, 1, 2]
    assert frames[2].time == pytest.approx(2 * 1001 / 30000, abs=1e-3)
    assert frames[1].pixels[50, 40].tolist() == pytest.approx(numbered(1)[50, 40].tolist(), abs=5)


def test_a_failed_export_leaves_nothing(tmp_path):
    with pytest.raises(KeyError), VideoWriter(tmp_path / "a.mp4", 10) as video:
        video.write(numbered(0))
        raise KeyError
    assert not list(tmp_path.iterdir())
