import csv

from tests.support.card_graphs import write_card
from tests.support.compared_boxes import fixed_detector
from tests.support.indexing import run_index
from tests.support.mistakes import LEFT, LOW, NAMES, wrong_at_times
from tests.support.own_labels import put
from workers.media.labels.values import new_label

ENGINE = "--engine", "onnxruntime"


def test_detect_lists_its_mistakes(cli, tmp_path):
    card, photos, truth = wrong_at_times(tmp_path)
    command, table = ("detect", photos, "--model", card, *ENGINE), tmp_path / "errors.csv"
    assert "--ground-truth" in cli(*command, "--errors", table, expect=2).err
    assert "is an input" in cli(*command, "--ground-truth", truth, "--errors", truth, expect=2).err
    found = cli(*command, "--ground-truth", truth, "--errors", table, "--json").json
    mistakes = found["mistakes"]
    assert [(e["file"], e["kind"]) for e in mistakes["errors"]] == [
        ("1.png", "confused"),
        ("2.png", "false positive"),
        ("2.png", "false negative"),
    ]
    assert mistakes["confusion"] == {
        "labels": ["=dog", "cat", None],
        "matrix": [[2, 1, 0], [0, 2, 1], [1, 0, 0]],
    }
    assert {c["label"]: c["ap"] for c in mistakes["classes"]} == found["accuracy"]["by_class"]
    assert all(len(one["pr_curve"]) == 101 for one in mistakes["classes"])
    rows = [*csv.DictReader(table.open())]
    assert [(r["true_label"], r["left"]) for r in rows] == [
        ("'=dog", "4.0"),
        ("", "36.0"),
        ("cat", ""),
    ]

    put(photos / "0.png", new_label("yeti", LEFT))  # a class that the model lacks
    assert "Took yeti for cat 0.90" in cli(*command, "--ground-truth", "@labels").out


def test_suggest_says_which_signals_it_had(cli, tmp_path):
    card, photos, _ = wrong_at_times(tmp_path)
    command = "suggest", photos, "--model", card, *ENGINE
    put(photos / "1.png", "cat")
    plain = cli(*command, "-o", tmp_path / "list.csv", "--json")
    assert [(s["file"], s["reason"]) for s in plain.json["suggestions"]] == [
        (name, "Unsure of =dog 0.60.") for name in ("0.png", "2.png")
    ]
    assert plain.json["signals"] == {"confidence": 3, "flicker": 0, "disagreement": 0}
    assert "not indexed" in plain.err and "1 reviewed frame" in plain.err
    assert (
        cli("detect", f"{photos}#{tmp_path / 'list.csv'}", *command[2:], "--json").json["frames"]
        == 2
    )

    other = fixed_detector(tmp_path / "other.onnx", NAMES, [(LOW, 0.9, "cat")])
    second = "--engine", f"onnxruntime={other}"
    assert "The engines' agreement is 0.00" in cli(*command, *second).out
    unrelated = write_card(other, "detect")
    compare = "compare", "detect", photos, "-o", tmp_path / "report", *ENGINE
    cli(*compare, "--model", unrelated, *ENGINE)
    assert cli(*command, "--json").json["signals"]["disagreement"] == 0
    cli(*compare, "--model", card, *second)
    run_index(photos)
    known = cli(*command, "--json").json
    assert (known["signals"]["disagreement"], known["embedded"]) == (3, 2)
    assert known["suggestions"][0]["signals"] == ["disagreement", "confidence"]
