import threading

import pytest

from tests.support.indexing import noise
from tests.support.media import write_images, write_video
from workers.engine.loaded import LoadedEngine
from workers.search.indexing import calibration, tuning


@pytest.fixture
def footage(tmp_path):
    """A video of three chunks, and a folder of five images."""
    root = tmp_path / "footage"
    write_video(root / "clip.mp4", noise(150))
    write_images(root / "stills", noise(5, seed=1))
    return root


@pytest.fixture
def opened(monkeypatch):
    """Each engine that starts, with its number of calibration pictures. All run in this process."""
    found = []

    class Answer:
        def __init__(self, reply):
            self.result = lambda: reply

    class Inline(LoadedEngine):
        lock = threading.Lock()

        def submit(self, request):
            with self.lock:
                return Answer(self.send(request))

    def start(choice, model, threads=None):
        found.append((choice.spec.variant, len(choice.calibration)))
        pictures = calibration.as_files(choice.calibration) if choice.calibration else None
        return Inline(model, choice.spec, pictures)

    monkeypatch.setattr(tuning.Choice, "open", start)
    return found
