import pytest
from PIL import Image

from tests.support.media import number_of, write_images, write_video
from workers.media.images import read_image
from workers.media.tables import csv_table


@pytest.fixture
def root(tmp_path):
    write_video(tmp_path / "footage" / "day" / "clip.mp4", 12, fps=10)
    write_images(tmp_path / "footage" / "=stills", 3)
    return tmp_path / "footage"


def saved(folder):
    """The number that each picture shows, by its name."""
    files = folder.rglob("*.png")
    return {file.relative_to(folder).as_posix(): number_of(read_image(file)) for file in files}


def test_with_no_indices_frames_are_named_as_their_labels_are(cli, root, tmp_path):
    out = tmp_path / "out"
    frames = cli("frame", root, "--fps", 2, "-o", out, "--json").json["frames"]
    stills = {f"=stills/frame_{n}.png": n for n in range(3)}
    assert saved(out) == stills | {f"day/clip_{n:06}.png": n for n in (0, 5, 10)}
    last = {"source": "day/clip.mp4", "index": 10, "time": pytest.approx(1), "file": None}
    assert frames[-1] == last | {"output": str(out / "day" / "clip_000010.png")}
    assert "replace the frames" in cli("frame", root, "-o", root, expect=2).err


def test_indices_name_the_files_and_take_no_sampling(cli, root, tmp_path):
    clip, out = root / "day" / "clip.mp4", tmp_path / "out"
    cli("frame", clip, 7, 2, 7, "-o", out)
    assert saved(out) == {"2.png": 2, "7.png": 7}
    assert "either" in cli("frame", clip, 1, "--every", 2, "-o", out, expect=2).err


@pytest.mark.parametrize(
    ("span", "every", "numbers"),
    [("3-5", 1, [3, 4, 5]), ("8-3", 4, [4, 8]), ("5-6", 4, [5]), ("11-11", 1, [11])],
)
def test_a_range_is_an_input(cli, root, tmp_path, span, every, numbers):
    cli("frame", f"{root}/day/clip.mp4#{span}", "--every", every, "-o", tmp_path / "out")
    assert saved(tmp_path / "out") == {f"clip_{n:06}.png": n for n in numbers}


def test_an_exported_list_is_an_input(cli, root, tmp_path, monkeypatch):
    monkeypatch.chdir(root)
    with csv_table(tmp_path / "hits.csv", ("source", "index", "score")) as add:
        for row in [("day/clip.mp4", 9, 0.3), ("=stills", 1, 0.2), ("day/clip.mp4", 2, 0.1)]:
            add(row)
    cli("frame", ".#../hits.csv", "-o", tmp_path / "out")
    wanted = {"day/clip_000002.png": 2, "day/clip_000009.png": 9, "=stills/frame_1.png": 1}
    assert saved(tmp_path / "out") == wanted
    listed = f"{root}#{tmp_path}/hits.csv"
    assert "is an input" in cli("detect", listed, "-o", tmp_path / "hits.csv", expect=2).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,index\n", "lists no frames"),
        ("name,frame\nday/clip.mp4,1\n", "line 2"),
        ("source,index\nday/clip.mp4,1\nday/clip.mp4\n", "line 3"),
        ("source,index\nclip.mp4,1\n", "no readable source"),
        ("source,index\nday/clip.mp4,12\n", "0 to 11"),
    ],
)
def test_a_bad_list_says_why(cli, root, tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    assert message in cli("frame", f"{root}#{tmp_path}/a.csv", "-o", tmp_path / "out", expect=2).err
    assert not (tmp_path / "out").exists()


def test_a_range_past_the_end_is_refused(cli, root, tmp_path):
    assert "0 to 11" in cli("frame", f"{root}/day/clip.mp4#5-12", "-o", tmp_path, expect=2).err


def test_frames_are_saved_in_the_format_that_is_asked_for(cli, tmp_path):
    write_video(tmp_path / "in" / "clip.mp4", frames=3)
    cli("frame", tmp_path / "in" / "clip.mp4", 1, "--format", "jpg", "-o", tmp_path / "out")
    with Image.open(tmp_path / "out" / "1.jpg") as saved:
        assert saved.format == "JPEG"
    again = ("frame", tmp_path / "out" / "1.jpg", "--format", "jpg", "-o", tmp_path / "out")
    assert "could replace the frames" in cli(*again, expect=2).err
