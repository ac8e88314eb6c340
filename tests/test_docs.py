"""The manual is true: its commands run, its flags exist and its links lead somewhere."""

import importlib
import re
import shlex

import numpy as np
import pytest
import typer
from PIL import Image

from tests.support import REPOSITORY
from tests.support.media import write_video
from workers.cli.main import COMMANDS

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
FULL_SIZE_MODELS = ("detect.md", "search.md", "segment.md")


def commands(page, kinds):
    """Blocks marked `sh` run as they stand; `console` ones need the reader's own files or hosts."""
    blocks = re.findall(rf"^```(?:{kinds})\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    words = [
        shlex.split(line.removeprefix("$ ").partition(" # ")[0])
        for line in lines
        if "framescope " in line[:13]
    ]
    return [line[1:] for line in words if line[1:] and line[1] in COMMANDS]


def runnable_pages():
    for page in PAGES:
        if commands(page, "sh"):
            marks = [pytest.mark.verify] if page.name in FULL_SIZE_MODELS else []
            yield pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", list(runnable_pages()))
def test_documented_commands_run(page, cli, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    wall = [
        Image.open(data / "graffiti" / name).resize((400, 320))
        for name in ("graf1.png", "graf3.png")
    ]
    for name, picture in zip("ab", wall, strict=True):
        picture.save(tmp_path / "photos" / f"{name}.jpg")
    pan = [np.asarray(wall[0].convert("RGB"))[:240, x : x + 320].copy() for x in range(0, 60, 3)]
    write_video(tmp_path / "footage" / "clip.mp4", pan, size=(320, 240))
    if page.name == "window.md":  # it caps the caches, and the other tests share this one
        monkeypatch.delenv("FRAMESCOPE_GRAPH_CACHE")
    for arguments in commands(page, "sh"):
        assert cli(*arguments).status == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_flags_exist(page):
    for arguments in commands(page, "sh|console"):
        module = importlib.import_module(COMMANDS[arguments[0]][0], "workers.cli")
        command = typer.main.get_group(module.app)
        while arguments and arguments[0] in getattr(command, "commands", {}):
            command = command.commands[arguments.pop(0)]
        own = arguments[: arguments.index("--")] if "--" in arguments else arguments
        known = {"--help", *(o for p in command.params for o in (*p.opts, *p.secondary_opts))}
        assert {word.partition("=")[0] for word in own if word.startswith("--")} <= known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        name, _, anchor = target.partition("#")
        file = page.parent / name if name else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, target


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_and_a_place_in_the_manual(name, cli):
    assert f"framescope {name}" in cli(name, "--help").out
    assert f"`{name}" in (REPOSITORY / "docs" / "commands.md").read_text("utf-8")
