import pytest

from tests.support.comparing import colour_folder
from tests.support.results import agreement
from workers.compare.reference_outputs import ReferenceOutputs, output_path
from workers.core.results import save_result
from workers.media.inputs import read_frames, resolve_input
from workers.tasks.detect.result import Detections
from workers.tasks.detect.writers import detection_writer
from workers.tasks.embed.result import Embedding


@pytest.fixture
def frames(tmp_path):
    return list(read_frames(resolve_input(colour_folder(tmp_path / "frames", 2))[0]))


@pytest.mark.parametrize("labels", [("cat", "dog", "bus"), ("N/A", "cat", "dog")])
def test_what_detect_wrote_is_a_reference(tmp_path, frames, labels):
    found = Detections([[1, 2, 20, 30], [30, 2, 60, 40]], [0.9, 0.2], [1, 2], labels)
    with detection_writer(tmp_path / "found.json", "coco", {}) as add:
        add(frames[0], found)
    known = ReferenceOutputs(tmp_path / "found.json", "detect")
    same = agreement(known.outcome(frames[0]).result, found)
    assert (same.value, same.counts["kept"]) == (1, 1)
    assert "has no output" in known.outcome(frames[1]).error.message


def test_another_tasks_outputs_are_refused(tmp_path, frames):
    save_result(output_path(tmp_path / "saved", frames[0]), Embedding([1, 2]))
    refused = ReferenceOutputs(tmp_path / "saved", "detect").outcome(frames[0])
    assert refused.result is None and "not a result of detect" in refused.error.message
