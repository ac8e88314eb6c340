"""A clip holds exactly the frames that were asked for."""

import csv
import os
import random
from itertools import pairwise

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.media.conftest import H264, encode, ffmpeg
from tests.media.test_video import KINDS
from tests.support.comparing import colour_card
from tests.support.media import number_of, numbered, write_images, write_video
from workers.core.frames import FrameRange, FrameRef, Sampling
from workers.media.clips import Clips, save_clips
from workers.media.inputs import open_source, resolve_input, sample, within
from workers.media.ranges import frame_runs, frames_in

QUICK = ("open_gop.ts", "h264.avi", "raw.h264", "mpeg2.mpg", "h263.3gp", "animated.gif")


def played(path):
    """The pictures that a plain decode gives, and their times."""
    with av.open(str(path)) as container:
        return [(f.to_ndarray(format="rgb24"), f.time) for f in container.decode(video=0)]


def numbers(path):
    found = [number_of(pixels) for pixels, _ in played(path)]
    assert open_source(path).frames == len(found)
    return found


def table(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "footage" / "a.mp4", 30)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.verify) for n in KINDS]
)
def test_each_kind_of_video(tmp_path, cli, name):
    path = encode(tmp_path / name, KINDS[name])
    cli("clip", path, "--from", 13, "--to", 37, "-o", tmp_path / "out.mp4")
    assert numbers(tmp_path / "out.mp4") == [*range(13, 38)]


def test_frames_that_an_edit_list_hides_are_not_counted(tmp_path, cli):
    ffmpeg("-ss 0.6 -i", encode(tmp_path / "a.mp4", H264), "-c copy", tmp_path / "cut.mp4")
    cli("clip", tmp_path / "cut.mp4", "--to", 2, "-o", tmp_path / "out.mp4")
    assert numbers(tmp_path / "out.mp4") == [15, 16, 17]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".mov", ".webm"])
def test_overlapping_clips_of_a_variable_rate_keep_their_times(tmp_path, suffix):
    dice = random.Random(1)
    times = [0.0]
    for _ in range(23):
        times.append(times[-1] + dice.choice([0.001, 0.01, 0.04, 0.04, 0.5, 3]))
    source = open_source(write_video(tmp_path / "a.mkv", 24, times=times))
    spans = [(0, 0), (23, 23), (0, 23), (4, 5), (4, 5)]
    spans += [sorted(dice.sample(range(24), 2)) for _ in range(10)]
    clips = Clips.folder(tmp_path / "out", [FrameRange(source, *s) for s in spans], suffix)
    list(save_clips(clips))
    for row, (start, end) in zip(table(clips.table), spans, strict=True):
        path = tmp_path / "out" / row["clip"]
        assert numbers(path) == [*range(start, end + 1)]
        wanted = [time - times[start] for time in times[start : end + 1]]
        assert [time for _, time in played(path)] == pytest.approx(wanted, abs=0.0011)
        assert (int(row["start"]), int(row["end"])) == (start, end)
        assert float(row["end_time"]) == pytest.approx(times[end])


def test_images_of_odd_and_mixed_sizes(tmp_path, cli):
    sizes = [(97, 65), (97, 65), (194, 130), (97, 65)]
    folder = write_images(tmp_path / "=1", [numbered(n, size) for n, size in enumerate(sizes)])
    out = tmp_path / "out.mp4"
    (row,) = cli("clip", f"{folder}#1-3", "-o", out, "--rate", 4, "--json").json["clips"]
    assert numbers(out) == [1, 2, 3] and played(out)[2][1] == pytest.approx(0.5)
    assert (row["start_file"], row["end_file"], row["frames"]) == ("frame_1.png", "frame_3.png", 3)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--from 5 --to 30", "no frame 30"),
        ("--from -1 --to 3", "no frame -1"),
        ("--from 30", "no frame 30"),
        ("--from 9 --to 8", "from 9 back to 8"),
        ("--rate 0", "above 0"),
        ("--csv list.txt", ".csv"),
        ("--model detr", "--overlay"),
        ("--overlay embed", "paints nothing"),
    ],
)
def test_refusals_write_nothing(video, tmp_path, cli, flags, words):
    assert words in cli("clip", video, *flags.split(), "-o", tmp_path / "o/a.mp4", expect=2).err
    assert not (tmp_path / "o").exists()


def test_from_and_to_do_not_count_in_a_range(video, tmp_path, cli):
    cli("clip", f"{video}#4-9", "--from", 1, "-o", tmp_path / "a.mp4", expect=2)


def test_a_source_is_never_replaced(video, tmp_path, cli):
    before = video.read_bytes()
    (tmp_path / "soft.mp4").symlink_to(video)
    os.link(video, tmp_path / "hard.mp4")
    links = tmp_path / "soft.mp4", tmp_path / "hard.mp4"
    for name in (video, video.parent / "new" / ".." / "a.mp4", *links):
        cli("clip", video, "--from", 1, "--to", 2, "-o", name, expect=2)
        cli("clip", f"{video}#1-2", "-o", name, expect=2)
    cli("clip", links[0], "--to", 2, "-o", video, expect=2)
    other = write_video(video.with_name("a_000001-000002.mp4"), 9)
    (listed := tmp_path / "clips.csv").write_text(f"source,start,end\na.mp4,1,2\n{other.name},0,1")
    for folder in (video.parent, tmp_path):
        cli("clip", f"{video.parent}#{listed}", "-o", folder, expect=2)
    assert video.read_bytes() == before and len(numbers(other)) == 9 and len(table(listed)) == 2


def test_a_clip_with_an_unreadable_frame_is_left_out(tmp_path, cli):
    folder, out = write_images(tmp_path / "in", 8), tmp_path / "out"
    (folder / "frame_3.png").write_bytes(b"no picture")
    assert "frame_3.png" in cli("clip", folder, "-o", out / "a.mp4", expect=2).err
    (tmp_path / "list.csv").write_text("source,start,end\n.,0,2\n.,1,5\n.,3,4\n.,4,7\n")
    said = cli("clip", f"{folder}#{tmp_path / 'list.csv'}", "-o", out, expect=1).err
    assert said.count("was not written: frame 3") == 2
    names = [row["clip"] for row in table(out / "clips.csv")]
    assert [numbers(out / name) for name in names] == [[0, 1, 2], [4, 5, 6, 7]]
    assert sorted(os.listdir(out)) == ["clips.csv", *names]


def test_a_cancel_keeps_and_lists_the_finished_clips(video, tmp_path):
    ranges = [FrameRange(open_source(video), *span) for span in ((0, 2), (1, 20))]
    events = save_clips(Clips.folder(tmp_path / "out", ranges))
    for _ in range(5):
        next(events)
    events.close()
    assert sorted(os.listdir(tmp_path / "out")) == ["a_000000-000002.mp4", "clips.csv"]
    assert len(table(tmp_path / "out" / "clips.csv")) == 1


def test_a_list_of_moments_gives_clips_of_their_ranges(video, tmp_path, cli):
    (tmp_path / "m.csv").write_text("source,index,start,end\na.mp4,5,4,7\n")
    named = f"{video.parent}#{tmp_path / 'm.csv'}"
    cli("clip", named, "-o", tmp_path / "out")
    assert numbers(tmp_path / "out" / "a_000004-000007.mp4") == [4, 5, 6, 7]
    assert resolve_input(named)[0][0].indices.tolist() == [5]
    assert resolve_input(f"{video.parent}#{tmp_path}/out/clips.csv")[0][0].indices.size == 4


def test_overlays(video, tmp_path, cli):
    flags = "--from", 3, "--to", 6, "--engine", "onnxruntime", "--model", colour_card(tmp_path)
    said = cli("clip", video, *flags, "--overlay", "segment", "-o", tmp_path / "b.mp4").err
    painted = [pixels.astype(int) for pixels, _ in played(tmp_path / "b.mp4")]
    assert len(painted) == 4 and "Engine: " in said
    assert max(abs(p - numbered(n)).mean() for n, p in enumerate(painted, 3)) > 10


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return open_source(write_video(tmp_path_factory.mktemp("v") / "a.mp4", 40))


@given(st.lists(st.tuples(*[st.integers(0, 39)] * 2), min_size=1), st.integers(1, 12))
def test_the_frames_of_ranges(source, pairs, every):
    ranges, thinned = [FrameRange(source, *sorted(p)) for p in pairs], Sampling(every=every)
    (found,) = frames_in(ranges, lambda one: sample(one, thinned))
    each = (within(sample(source, thinned), one.start, one.end) for one in ranges)
    assert found.indices.tolist() == sorted({i for part in each for i in part.indices})
    runs = frame_runs(FrameRef(source, index) for index in found.indices)
    assert frames_in(runs)[0].indices.tolist() == found.indices.tolist()
    assert all(a.end + 1 < b.start for a, b in pairwise(runs))
