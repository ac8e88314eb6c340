import numpy as np
import pytest

from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.models.cards.reading import read_card
from workers.models.requests import RawTensors


def stripes(width=120, height=40):
    """Red, green and blue thirds, and the class of each pixel."""
    classes = np.broadcast_to(np.arange(width) * 3 // width, (height, width))
    return (255 * np.eye(3, dtype=np.uint8))[classes], classes


@pytest.fixture
def load():
    """A card on a real engine."""
    engines = []

    def load(card, engine="onnxruntime"):
        engines.append(LoadedEngine(ModelSpec(read_card(card).task, str(card)), EngineSpec(engine)))
        return engines[-1]

    yield load
    for engine in engines:
        engine.close()


def predict(engine, *images, **settings):
    return engine.predict(images, **settings).value


def fed(engine, *images, **settings):
    """What the last graph was given."""
    return engine.send(RawTensors(images, settings)).value[-1][1]
