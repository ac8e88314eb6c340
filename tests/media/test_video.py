"""Frame i, fetched in any order, is the i-th picture that a player shows."""

import itertools
import struct

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.media.conftest import FRAMES, H264, HEVC, encode, ffmpeg, numbers_in
from tests.support.media import number_of, numbered, write_video
from workers.core.errors import InputError
from workers.media.inputs import open_source, parse_frame, read_frame
from workers.media.readers import open_reader
from workers.media.video import cursor, decoder, packets, table

EVERY = list(range(FRAMES))
MPEG2 = "-c:v mpeg2video -q:v 2 -g 12 -bf 2"
AUDIO_FIRST = "-f lavfi -t 2.4 -i sine=r=48000"
KINDS = {
    "h264.mp4": H264,
    "h264.M4V": H264,
    "h264.mkv": H264,
    "h264.ts": H264,
    "h264.mts": f"{H264} -f mpegts -mpegts_m2ts_mode 1",
    "h264.flv": H264,
    "h264.avi": H264,
    "h264.mpg": f"{H264} -f vob",
    "raw.h264": H264,
    "no_b_frames.h264": f"{H264}:bframes=0",
    "fragmented.mp4": f"{H264} -movflags frag_keyframe+empty_moov",
    "open_gop.mp4": f"{H264}:open-gop=1",
    "open_gop.ts": f"{H264}:open-gop=1",
    "open_gop.h264": f"{H264}:open-gop=1",
    "refresh.mp4": f"{H264}:intra-refresh=1:bframes=0",
    "interlaced.ts": f"{H264}:interlaced=1",
    "rgb.mp4": "-c:v libx264rgb -g 12 -pix_fmt rgb24",
    "hevc.mp4": HEVC,
    "hevc.ts": HEVC,
    "raw.h265": f"{HEVC} -f hevc",
    "mpeg1.mpeg": "-c:v mpeg1video -q:v 8 -g 12 -bf 2",
    "mpeg2.mpg": MPEG2,
    "mpeg2.m2ts": MPEG2,
    "mpeg2.mxf": MPEG2,
    "mpeg4.avi": "-c:v mpeg4 -q:v 2 -g 12 -bf 2",
    "mpeg4.mov": "-c:v mpeg4 -q:v 2 -g 12 -bf 2",
    "mjpeg.avi": "-c:v mjpeg -q:v 2 -pix_fmt yuvj420p",
    "wmv2.wmv": "-c:v wmv2 -q:v 8 -g 12",
    "h264.wmv": H264,
    "flv1.flv": "-c:v flv -q:v 2 -g 12",
    "theora.ogv": "-c:v libtheora -q:v 9 -g 12",
    "h263.3gp": "-c:v h263 -q:v 8 -g 12",
    "vp8.webm": "-c:v libvpx -b:v 1M -g 12 -cpu-used 8",
    "av1.mkv": "-c:v libaom-av1 -crf 20 -g 12 -cpu-used 8 -usage realtime",
    "prores.mov": "-c:v prores -pix_fmt yuv422p10le",
    "animated.gif": "-pix_fmt rgb8",
}


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_in_every_order(tmp_path, name):
    path = encode(tmp_path / name, KINDS[name])
    for order in ("random", "backwards", "planned"):
        assert numbers_in(path, order) == EVERY, order
    source = open_source(path)
    width = 192 if name == "h263.3gp" else 176  # its pixels are 12:11
    assert (source.width, source.height, source.warning) == (width, 144, "")
    with open_reader(source) as reader:
        assert reader.times == pytest.approx(np.arange(FRAMES) / 25, abs=0.002)


@pytest.mark.parametrize("name", ["h264.mp4", "h264.ts", "h264.avi", "raw.h264", "mpeg2.mpg"])
def test_a_far_frame_needs_only_its_own_group(tmp_path, monkeypatch, name):
    source = open_source(encode(tmp_path / name, KINDS[name]))
    decoded, opened = [], []
    monkeypatch.setattr(decoder, "decode", spy(decoder.decode, decoded))
    monkeypatch.setattr(cursor, "open_video", spy(cursor.open_video, opened))
    with open_reader(source) as reader:
        assert number_of(reader.frame(40).pixels) == 40
        assert len(decoded) < 24
        for index in (39, 38):
            reader.frame(index)
        before = len(decoded)
        assert [number_of(reader.frame(index).pixels) for index in (37, 36)] == [37, 36]
    assert len(decoded) == before  # stepping back decodes nothing again
    assert len(opened) == 1


def spy(function, calls):
    return lambda *arguments: (calls.append(arguments), function(*arguments))[1]


@pytest.fixture(scope="module")
def textured(tmp_path_factory):
    """A video whose pictures all depend on their references, and a plain decode of it."""
    noise = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    pictures = [np.roll(noise, shift, axis=1) for shift in range(FRAMES)]
    path = encode(tmp_path_factory.mktemp("v") / "a.mp4", f"{H264}:open-gop=1", pictures=pictures)
    with av.open(str(path)) as container:
        return path, [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@given(st.lists(st.integers(0, FRAMES - 1), min_size=1, max_size=12), st.booleans())
def test_any_sequence_gives_the_pixels_of_a_plain_decode(textured, indices, planned):
    path, expected = textured
    with open_reader(open_source(path)) as reader:
        for frame in reader.frames(indices) if planned else map(reader.frame, indices):
            assert np.array_equal(frame.pixels, expected[frame.ref.index])
            frame.pixels[:] = 0  # the caller's own


def test_variable_rate(tmp_path):
    times = [0, 0.1, 0.15, 1.0, 1.04, 3.0]
    with open_reader(open_source(write_video(tmp_path / "a.mkv", 6, times=times))) as reader:
        assert reader.times == pytest.approx(times)


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.m2ts", "a.flv", "a.avi"])
def test_a_gap_in_a_whole_file_is_not_damage(tmp_path, name):
    path = encode(tmp_path / name, rf"{H264} -vf select=not(between(n\,20\,22)) -fps_mode vfr")
    assert numbers_in(path) == EVERY[:20] + EVERY[23:]


@pytest.mark.parametrize("options", [H264, f"{H264}:open-gop=1", HEVC])
def test_stream_copy_cut(tmp_path, options):
    ffmpeg("-ss 0.6 -i", encode(tmp_path / "a.mp4", options), "-c copy", tmp_path / "cut.mp4")
    assert numbers_in(tmp_path / "cut.mp4") == EVERY[15:]


def test_a_raw_stream_copied_into_mp4_has_wrong_times(tmp_path):
    ffmpeg("-i", encode(tmp_path / "a.h264"), "-c copy", tmp_path / "a.mp4")
    with av.open(str(tmp_path / "a.mp4")) as container:
        shown = [number_of(f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]
    assert numbers_in(tmp_path / "a.mp4") == shown


@pytest.mark.parametrize("options", [H264, f"{H264}:open-gop=1", HEVC, MPEG2])
def test_a_recording_that_starts_between_keyframes(tmp_path, options):
    path = encode(tmp_path / "a.ts", options)
    with av.open(str(path)) as container:
        start = [packet.pos for packet in container.demux(video=0)][5]
    path.write_bytes(path.read_bytes()[start:])
    found = numbers_in(path)
    assert found == EVERY[-len(found) :] and 45 <= len(found) <= 50


def test_joined_files_with_a_new_clock_and_size(tmp_path):
    later = [numbered(number, (352, 288)) for number in range(FRAMES, 2 * FRAMES)]
    parts = encode(tmp_path / "a.ts"), encode(tmp_path / "b.ts", pictures=later)
    path = tmp_path / "both.ts"
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    assert numbers_in(path) == list(range(2 * FRAMES))
    frame = read_frame(parse_frame(f"{path}#100"))
    assert frame.pixels.shape == (144, 176, 3) and frame.time == pytest.approx(4)


def test_packed_b_frames(tmp_path):
    found = numbers_in(encode(tmp_path / "a.avi", "-c:v libxvid -q:v 2 -g 12 -bf 2"))
    assert found == EVERY[: len(found)] and len(found) >= FRAMES - 2  # the encoder keeps its last


def test_hidden_reference_frames_are_not_counted(tmp_path):
    options = f"-c:v libvpx -b:v 300k -auto-alt-ref 1 -lag-in-frames 16 -passlogfile {tmp_path}/log"
    for step in (1, 2):
        path = encode(tmp_path / "a.webm", f"{options} -pass {step}")
    assert numbers_in(path) == EVERY


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.flv"])
def test_audio_first(tmp_path, name):
    path = encode(tmp_path / name, f"-map 0:a -map 1:v {H264} -c:a aac", before=AUDIO_FIRST)
    assert numbers_in(path) == EVERY
    assert open_source(path).warning == ""


def test_cover_art_is_not_the_video(tmp_path):
    Image.fromarray(numbered(999, (320, 240))).save(tmp_path / "cover.jpg")
    cover = "-c copy -map 0 -map 1 -disposition:v:0 attached_pic"
    ffmpeg(
        "-i", tmp_path / "cover.jpg", "-i", encode(tmp_path / "a.mp4"), cover, tmp_path / "b.mp4"
    )
    assert numbers_in(tmp_path / "b.mp4") == EVERY
    song = "-map 0 -map 1 -c:v copy -disposition:v:0 attached_pic"
    ffmpeg("-i", tmp_path / "cover.jpg", AUDIO_FIRST, song, tmp_path / "song.mp4")
    with pytest.raises(InputError, match="only audio"):
        open_source(tmp_path / "song.mp4")


@pytest.mark.parametrize(
    ("transpose", "x", "y"), list(itertools.product([False, True], [1, -1], [1, -1]))
)
def test_turned_and_mirrored(tmp_path, transpose, x, y):
    stored = numbered(5, (96, 64))[::y, ::x]
    stored = stored.transpose(1, 0, 2) if transpose else stored
    path = encode(tmp_path / "a.mp4", f"{H264} -movflags +faststart", pictures=[stored] * 2)

    def matrix(a, b, c, d):
        return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)

    data = path.read_bytes()
    at = data.index(matrix(1, 0, 0, 1), data.index(b"tkhd"))
    tag = matrix(0, y, x, 0) if transpose else matrix(x, 0, 0, y)
    path.write_bytes(data[:at] + tag + data[at + 36 :])
    frame = read_frame(parse_frame(f"{path}#1"))
    assert (frame.ref.source.width, frame.ref.source.height) == (96, 64)
    assert frame.pixels.shape == (64, 96, 3) and number_of(frame.pixels) == 5


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
def test_non_square_pixels(tmp_path, name):
    frame = read_frame(parse_frame(f"{encode(tmp_path / name, f'{H264} -vf setsar=3/2')}#7"))
    assert frame.pixels.shape == (144, 264, 3) and frame.ref.source.width == 264
    assert number_of(frame.pixels) == 7


@pytest.mark.parametrize("depth", ["yuv420p", "yuv444p10le"])
@pytest.mark.parametrize("levels", ["tv", "pc"])
@pytest.mark.parametrize("matrix", ["smpte170m", "bt709", "bt2020"])
def test_colour_tags(tmp_path, matrix, levels, depth):
    colour = (40, 180, 60)
    tags = f"-colorspace {matrix.replace('2020', '2020nc')} -color_range {levels} -pix_fmt {depth}"
    convert = f"-vf scale=out_color_matrix={matrix}:out_range={levels}:flags=accurate_rnd"
    pictures = [np.full((32, 32, 3), colour, np.uint8)]
    path = encode(tmp_path / "a.mkv", f"{H264} {convert} {tags}", pictures=pictures)
    assert read_frame(parse_frame(str(path))).pixels[16, 16].tolist() == pytest.approx(
        colour, abs=4
    )


@pytest.mark.parametrize("curve", ["smpte2084", "arib-std-b67"])
def test_hdr_is_flagged(tmp_path, curve):
    tags = f"-pix_fmt yuv420p10le -color_trc {curve} -color_primaries bt2020 -colorspace bt2020nc"
    path = encode(tmp_path / "a.mp4", f"{H264} {tags}")
    assert "HDR" in open_source(path).warning
    assert numbers_in(path) == EVERY


def test_a_large_mp4_is_listed_from_its_header(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (FRAMES, 144, 176, 3), np.uint8)
    ffmpeg(
        "-ss 0.6 -i", encode(tmp_path / "a.mp4", pictures=[*noise]), "-c copy", tmp_path / "b.mp4"
    )
    read, skimmed = packets.list_packets(tmp_path / "b.mp4"), packets._skim(tmp_path / "b.mp4")
    for column in ("positions", "sizes", "pts", "keys", "hidden"):
        assert np.array_equal(getattr(read, column), getattr(skimmed, column))


def test_tables_are_cached_by_content_and_survive_damage(tmp_path, home, monkeypatch):
    path = encode(tmp_path / "a.avi")
    open_source(path)
    moved = path.rename(tmp_path / "moved.avi")
    with monkeypatch.context() as patch:
        patch.setattr(table, "_build", None)
        assert numbers_in(moved) == EVERY
    for entry in (home / "cache").rglob("*.*"):
        entry.write_bytes(entry.read_bytes()[:40])
    table.frame_table.cache_clear()
    assert numbers_in(moved) == EVERY


def test_a_playlist_named_like_a_video_opens_no_other_file(tmp_path):
    write_video(tmp_path / "real.mp4")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    with pytest.raises(InputError, match="not a video"):
        open_source(tmp_path / "list.mp4")
