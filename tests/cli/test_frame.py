import pytest

from tests.support.media import number_of, write_images, write_video
from workers.media.images import read_image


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
    last = {"source": "day/clip.mp4", "index": 10, "time": 1, "file": None}
    assert frames[-1] == last | {"output": str(out / "day" / "clip_000010.png")}
    assert "replace the frames" in cli("frame", root, "-o", root, expect=2).err


def test_indices_name_the_files_and_take_no_sampling(cli, root, tmp_path):
    clip, out = root / "day" / "clip.mp4", tmp_path / "out"
    cli("frame", clip, 7, 2, 7, "-o", out)
    assert saved(out) == {"2.png": 2, "7.png": 7}
    assert "either" in cli("frame", clip, 1, "--every", 2, "-o", out, expect=2).err
