"""What each release's commands offered is still there. Additions are allowed."""

import hashlib
import json

import pytest

from tests.release.inputs import write_cards, write_footage
from tests.release.keys import fingerprints
from tests.release.shapes import COMMANDS, shapes
from tests.release.usage import usage
from tests.support import REPOSITORY

SAMPLES = REPOSITORY / "tests" / "samples"


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path):
    return json.loads(path.read_text("utf-8"))


def assert_kept(recorded, found):
    """What was required may become optional, which breaks no script."""
    lost = [
        f"{command}: {name} was {facts}, and is {'gone' if now is None else now}"
        for command, entries in recorded.items()
        for name, facts in entries.items()
        if (now := found.get(command, {}).get(name)) is None or set(facts) - {"required", *now}
    ]
    assert not lost, "\n".join([*lost, ""])
    assert recorded.keys() <= found.keys()


def test_commands_keep_their_arguments_and_flags(cli):
    found = usage(cli)
    for release in COMMANDS:
        assert_kept(recorded := read(SAMPLES / release / "usage.json"), found)
        for command, known in recorded.items():
            required = {name for name, facts in found[command].items() if "required" in facts}
            assert required <= known.keys(), f"{command} requires something new"


@pytest.mark.parametrize("release", COMMANDS)
def test_json_and_csv_keep_their_keys_and_types(cli, release):
    assert_kept(read(SAMPLES / release / "shapes.json"), shapes(cli, COMMANDS[release]))


def test_models_keep_their_fingerprints():
    found = fingerprints()
    for release in COMMANDS:
        assert read(SAMPLES / release / "fingerprints.json").items() <= found.items()


def test_an_engine_keeps_the_key_by_which_its_comparison_is_continued(cli, home):
    """The key holds the runtime's version and the CPU's traits, so its formula is pinned."""
    write_cards()
    write_footage()
    engines = ("--engine", "onnxruntime@cpu", "--engine", "onnxruntime:fp16-sim@cpu")
    cli("compare", "segment", "pan", "--model", "segment/model.toml", *engines, "-o", "report")
    (state,) = home.rglob("state.json")
    model = read(SAMPLES / "commands-v1" / "fingerprints.json")["segment card"]
    plain, simulated = read(state)["engines"]
    version, device = plain["actual"]["version"], plain["actual"]["details"]["device_name"]

    def key(precision, recipe):
        parts = [model, model, "onnxruntime", version, {}, device, precision, recipe, ""]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]

    assert plain["key"] == key("fp32", None)
    cpus = [("unsigned-activations",), ("unsigned-activations", "narrow-weights")]
    recipe = "Recipe(kind='fp16-sim', keep_fp32=(), traits={})"
    recipes = [recipe.format((*traits, "quantised-outputs")) for traits in cpus]
    assert simulated["key"] in [key("fp16-sim", recipe) for recipe in recipes]
