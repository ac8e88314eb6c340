"""The keys and value types of what the commands print and write."""

import json
import shlex
import sys
from pathlib import Path

from tests.release.inputs import write_cards, write_footage

# Run in order, with --json. After ">" come the files to read too.
FIRST = """
ls footage
ls mixed
frame footage/clip.mp4 0 -o frames
embed -fp footage -o vectors {embed} {cpu}
import-embeddings footage vectors {embed} {cpu}
index footage {embed} {cpu}
search footage --image {frames}#0 {embed} {cpu} --csv hits.csv -o hits > hits.csv
map footage {embed} -o map.csv > map.csv
detect {frames} {detect} {cpu} -o boxes.json -o boxes.csv > boxes.json boxes.csv
detect footage/clip.mp4 {detect} {cpu} -o clip.json > clip.json
detect {frames} {detect} {cpu} --ground-truth boxes.json
segment {frames} {segment} {cpu} -o masks --coco masks.json > masks.json
segment {frames} {segment} {cpu} --ground-truth masks.json
match pan#0 pan#1 {sift} {cpu} -o pair.csv > pair.csv
match pan --gap 1 {sift} {cpu} -o gap.csv > gap.csv
features pan {sift} {cpu} -o features
card draft detect/model.onnx
card check segment/model.toml {cpu}
compare embed {frames} {embed} {both} -o c1 > c1/summary.json
compare detect {frames} {detect} {both} --ground-truth boxes.json -o c2 > c2/summary.json
compare segment {frames} {segment} {both} --ground-truth masks.json -o c3 > c3/summary.json
compare match pan {sift} {cpu} {cpu} --ground-truth shift.txt -o c4 > c4/summary.json
comparisons
trace segment {frames}#0 {segment} {int8} -o trace.json > trace.json
trace segment {frames}#0 {segment} {int8} --node mix --export node
mend segment {frames} {segment} {int8} --name mended --target 0.5 --tune-on 2 --check-on 2
variants
export segment {segment} {int8} -o int8.onnx
run segment {frames}#0 {segment} {cpu} -o raw.npz
models
engines onnxruntime
engines onnxruntime --check
hosts list
train recipes
train start --dry-run --name fit -- {python} -c "print('step 1 loss=0.5')"
train start --name fit -- {python} -c "print('step 1 loss=0.5')"
train resume fit
train list
train prepare {iground} --output_metadata metadata.jsonl
cache
"""
SECOND = """
track footage/clip.mp4 {detect} {cpu} --line 0,9,64,9 -o t.txt -o t.json -o t.csv > t.json t.csv
track footage/clip.mp4 {detect} {cpu} --ground-truth t.json
suggest footage/clip.mp4 {detect} {cpu} --threshold 0.8 -o suggested.csv > suggested.csv
labels import t.json footage/clip.mp4 --reviewed
labels list footage
labels export footage -o dataset --gap 0 --format coco > dataset/annotations/instances_train.json
detect footage/clip.mp4 {detect} {cpu} --ground-truth @labels --threshold 1 --errors e.csv > e.csv
compare detect footage/clip.mp4 {detect} {both} --line 0,9,64,9 --ground-truth @labels -o c
"""
COMMANDS = {"commands-v1": FIRST, "commands-v2": SECOND}  # by the sample that records them


def shapes(cli, commands):
    """For each command and file, the types at each key path; for a CSV file, its header."""
    write_cards()
    write_footage()
    cli("hosts", "add", "here", "--python", sys.executable, "--no-connect")
    words = {task: f"--model {task}/model.toml" for task in ("embed", "detect", "segment")} | {
        "sift": "--model sift",
        "frames": "footage/colours",
        "cpu": "--engine onnxruntime@cpu",
        "both": "--engine onnxruntime@cpu --engine onnxruntime:fp16-sim@cpu",
        "int8": "--engine onnxruntime:int8-static@cpu --calibration footage/clip.mp4",
        "iground": "--iground_jsonl iground.jsonl --clips_dir footage --dataset_base_path .",
        "python": shlex.quote(sys.executable),
    }
    found = {}
    for line in commands.strip().splitlines():
        command, _, files = line.partition(" > ")
        ours, dashes, theirs = command.format(**words).partition(" -- ")
        arguments = shlex.split(f"{ours} --json{dashes}{theirs}")
        found[command] = shape(cli(*arguments).json)
        for name in files.split():
            text = Path(name).read_text("utf-8")
            if name.endswith(".csv"):
                columns = enumerate(text.splitlines()[0].split(","), 1)
                found[name] = {column: [f"column {place}"] for place, column in columns}
            else:
                found[name] = shape(json.loads(text))
    return found


def shape(document):
    """A null says nothing of its key's type."""
    types = {}

    def visit(value, path):
        kinds = types.setdefault(path, set())
        if value is not None:
            kinds.add(type(value).__name__)
        if isinstance(value, dict):
            for key, inner in value.items():
                visit(inner, f"{path}.{key}")
        elif isinstance(value, list):
            for inner in value:
                visit(inner, f"{path}[]")

    visit(document, "$")
    return {path: _described(kinds) for path, kinds in types.items()}


def _described(kinds):
    """A measurement may happen to be whole, but a count must stay so."""
    names = sorted({"number" if kind in ("int", "float") else kind for kind in kinds})
    return [" or ".join(names)] * bool(names) + ["whole"] * (kinds == {"int"})
