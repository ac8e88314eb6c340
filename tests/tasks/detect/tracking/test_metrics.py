"""TrackEval asks for opencv-python, so it is no dependency: `make verify` fetches it by itself."""

import json
import os
import sys
from dataclasses import asdict

import numpy as np
import pytest

from tests.support import REPOSITORY
from tests.support.tracking import TUD, overlaps, tud
from tests.test_install import run
from workers.tasks.detect.tracking.metrics import score_sequences

FIGURES = ("hota", "det_a", "ass_a", "idf1", "mota", "switches")
TRACKEVAL = {  # what its release 1.3.0 gives for the tracker's files that motmetrics ships
    TUD[:1]: (0.3913974, 0.418047, 0.3691207, 0.5576592, 0.5264624, 7),
    TUD[1:]: (0.397849, 0.3922676, 0.4088408, 0.6446194, 0.5640138, 7),
    TUD: (0.3999571, 0.3976833, 0.4124495, 0.6242961, 0.5551155, 14),
}


def shipped(names):
    return [overlaps(tud(name), tud(name, "test")) for name in names]


def spoilt(seed):
    """Shaken boxes, swapped ids, and frames with nothing on one side."""
    rng, truth, tracked = np.random.default_rng(seed), tud(TUD[0]), []
    names = np.arange(9)
    for ids, boxes in truth:
        names = rng.permutation(names) if rng.random() < 0.05 else names
        kept = rng.random(len(ids)) > (1 if rng.random() < 0.1 else 0.2)
        tracked.append((names[ids[kept]], (boxes + rng.normal(0, 12, boxes.shape))[kept]))
    truth[30] = truth[30][0][:0], truth[30][1][:0]
    return overlaps(truth, tracked)


def ours(sequences):
    scores = asdict(score_sequences(sequences))
    return [scores[name] for name in FIGURES]


def trackevals(sequences):
    from trackeval.metrics import CLEAR, HOTA, Identity

    def prepared(frames):
        data = {"similarity_scores": [f.iou for f in frames], "num_timesteps": len(frames)}
        for side, ids in (("gt", [f[0] for f in frames]), ("tracker", [f[1] for f in frames])):
            known = np.unique(np.concatenate(ids))
            data[f"{side}_ids"] = [known.searchsorted(own) for own in ids]
            data |= {f"num_{side}_ids": len(known), f"num_{side}_dets": sum(map(len, ids))}
        return data

    found = {}
    for metric in (HOTA(), CLEAR(), Identity()):
        each = {n: metric.eval_sequence(prepared(frames)) for n, frames in enumerate(sequences)}
        found |= metric.combine_sequences(each)
    return [float(np.mean(found[k])) for k in ("HOTA", "DetA", "AssA", "IDF1", "MOTA", "IDSW")]


def cases():
    return [*map(shipped, TRACKEVAL), *([spoilt(seed), spoilt(seed + 9)] for seed in range(8))]


@pytest.mark.parametrize("names", TRACKEVAL)
def test_the_scores_are_those_that_trackeval_gave(names):
    assert ours(shipped(names)) == pytest.approx(TRACKEVAL[names], abs=1e-6)


@pytest.mark.parametrize("name", TUD)
def test_the_scores_are_motmetrics(name):
    import motmetrics

    (frames,), tally = shipped([name]), motmetrics.MOTAccumulator(auto_id=True)
    for true_ids, ids, iou in frames:
        tally.update(true_ids, ids, np.where(iou >= 0.5, 1 - iou, np.nan))
    wanted = ["idf1", "mota", "num_switches", "num_false_positives", "num_misses"]
    theirs = motmetrics.metrics.create().compute(tally, metrics=wanted).iloc[0].tolist()
    s = score_sequences([frames])
    assert [s.idf1, s.mota, s.switches, s.false_positives, s.false_negatives] == pytest.approx(
        theirs
    )


def test_no_tracks_score_nothing():
    truth = tud(TUD[0])
    none = [(ids[:0], boxes[:0]) for ids, boxes in truth]
    assert ours([overlaps(truth, none), []]) == [0] * 6
    assert ours([overlaps(truth, truth)]) == pytest.approx([1] * 5 + [0])


@pytest.mark.verify
def test_the_scores_are_trackevals(tmp_path):
    install = sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable
    run(*install, "--no-deps", "--target", tmp_path, "trackeval==1.3.0", "tabulate")
    paths = {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, REPOSITORY)))}
    run(sys.executable, "-m", __name__, tmp_path / "figures.json", env=os.environ | paths)
    theirs = json.loads((tmp_path / "figures.json").read_text())
    np.testing.assert_allclose([ours(case) for case in cases()], theirs, atol=1e-9)


if __name__ == "__main__":
    with open(sys.argv[1], "w") as file:
        json.dump([trackevals(case) for case in cases()], file)
