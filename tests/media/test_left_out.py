"""Each command that reads a folder names what it cannot use of it."""

from pathlib import Path

import pytest
from PIL import Image

from tests.release.inputs import write_cards, write_footage
from tests.tasks.classify.models import colour_card
from workers.core.frames import Skipped, Source
from workers.media.scan import notices_on

FRAMES, ORT = "footage/colours", "--engine onnxruntime"
SEGMENT, EMBED = f"--model segment/model.toml {ORT}", f"--model embed/model.toml {ORT}"
# A skipped file fails a job on all the frames, but not one that takes a few as examples.
QUICK = {
    f"frame {FRAMES} -o out": 1,
    f"segment footage/clip.mp4#0 {SEGMENT}:int8-static --calibration {FRAMES}": 0,
}
SLOW = {
    f"detect {FRAMES} --model detect/model.onnx {ORT}": 1,
    f"classify {FRAMES} --model classify.toml {ORT}": 1,
    f"tensor {FRAMES} --model segment/colours.onnx {ORT} -o out": 1,
    f"match {FRAMES} --gap 1 --model sift": 1,
    f"index footage {EMBED}": 1,
    f"embed -fp footage -o out {EMBED}": 1,
    f"compare segment {FRAMES} {SEGMENT} {ORT} -o out": 1,
    f"card draft segment/colours.onnx --on {FRAMES}": None,
}
COMMANDS = QUICK | SLOW


@pytest.mark.parametrize(
    "line",
    [*QUICK, *(pytest.param(line, marks=pytest.mark.verify) for line in SLOW)],
    ids=lambda line: line.split()[0],
)
def test_a_command_names_skipped_files_and_flagged_sources(line, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cards()
    write_footage()
    colour_card(Path("classify.onnx"))
    Image.new("RGB", (8, 8)).save(f"{FRAMES}/shot.nef", "TIFF")
    Path(FRAMES, "torn.png").write_text("no image")
    said = cli(*line.split(), expect=COMMANDS[line]).err
    assert "shot.nef: camera raw" in said and "colours: Unreadable: torn.png." in said
    assert ("Videos are left out: clip.mp4" in said) == line.startswith("embed")


def test_sources_with_one_warning_share_a_line():
    def video(number, warning):
        return Source(Path("/f"), f"{number}.mp4", "video", 1, 8, 8, 1.0, "", warning)

    sources = [video(n, warning) for n, warning in enumerate(["", "Cut short", *["HDR"] * 5])]
    said = notices_on(sources, [Skipped("a.mp4", "Cannot read a.mp4.")])
    assert [(notice.text, notice.failed) for notice in said] == [
        ("Skipped a.mp4: Cannot read a.mp4.", True),
        ("1.mp4: Cut short.", False),
        ("2.mp4, 3.mp4, 4.mp4 and 2 more: HDR.", False),
    ]
