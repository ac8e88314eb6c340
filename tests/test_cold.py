"""Each main command as on a new machine: a process of its own, with no home and no graph cache.

The other tests share exported graphs, which hides whatever breaks while they are being made.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.release.inputs import write_cards, write_footage
from tests.support import REPOSITORY
from tests.support.siglip import tiny_siglip
from tests.tasks.classify.models import colour_card

FRAMES, INT8 = "footage/colours", "--engine onnxruntime:int8-static@cpu"
SEGMENT = f"segment {FRAMES} --model segment/model.toml"
# Commands that are joined by && share their home. The key, if any, must print something.
COMMANDS = {
    "ls footage && frame footage/clip.mp4 0 -o {out}": None,
    "index footage --model embed/model.toml && "
    f"search footage --image {FRAMES}#0 --model embed/model.toml": "hits",
    "index footage --model {siglip} --engine onnxruntime --ray local": "embedded",
    "embed -fp footage -o {out} --model embed/model.toml": None,
    f"detect {FRAMES} --model detect/model.onnx": None,
    SEGMENT: None,
    f"classify {FRAMES} --model classify.toml": "predictions",
    f"tensor {FRAMES} --model segment/colours.onnx -o {{out}}": None,
    "match pan#0 pan#1 --model sift": None,
    f"compare {SEGMENT} --engine openvino {INT8} -o {{out}}": "engines",
    f"trace segment {FRAMES}#0 --model segment/model.toml {INT8}": "nodes",
    f"mend {SEGMENT} {INT8} --name mended --target 0.5 --tune-on 2 --check-on 2 && "
    "export segment --model segment/model.toml --engine onnxruntime:mended -o {out}.onnx": None,
    f"optimize {SEGMENT} --engine onnxruntime --target 0.5 --budget 5 -o {{out}}.onnx": "met",
    "train start --name fit -- {python} -c \"print('step 1 loss=0.5')\"": None,
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("cold"))
        write_cards()
        write_footage()
        colour_card(Path("classify.onnx"))
    return folder


@pytest.mark.parametrize("line", COMMANDS, ids=lambda line: line.split()[0])
def test_a_command_works_with_nothing_cached(line, inputs, home, tmp_path):
    assert not any(home.iterdir())
    words = {"out": tmp_path / "out", "siglip": tiny_siglip(), "python": sys.executable}
    environment = {k: v for k, v in os.environ.items() if k != "FRAMESCOPE_GRAPH_CACHE"}
    for command in line.split(" && "):
        name, *rest = (word.format(**words) for word in shlex.split(command))
        rest.insert(rest.index("--") if "--" in rest else len(rest), "--json")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # for Ray's sockets
            done = subprocess.run(
                [sys.executable, REPOSITORY / "main.py", name, *rest],
                cwd=inputs,
                env=environment | {"RAY_TMPDIR": short},
                capture_output=True,
                text=True,
            )
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
        printed = json.loads(done.stdout)
    assert printed[COMMANDS[line]] if COMMANDS[line] else printed
