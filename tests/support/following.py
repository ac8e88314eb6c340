"""A stand-in for SAM whose right answers are known: it follows a plain colour."""

import numpy as np

from tests.support.media import write_images, write_video
from workers.core.frames import FrameSet
from workers.core.specs import EngineSpec, ModelInfo, RuntimeInfo, Timing
from workers.engine.session import EngineInfo, EngineSession, Reply
from workers.media.inputs import open_source
from workers.tasks.segment.following import store
from workers.tasks.segment.following.job import Following
from workers.tasks.segment.following.objects import NamedObject
from workers.tasks.segment.sam2 import requests
from workers.tasks.segment.sam2.prompts import ObjectMask, Prompt

SIZE = (96, 64)


def scene(index):
    """A red square crosses in frames 5-28, 4 pixels a frame. A blue one stands still."""
    pixels = np.full((64, 96, 3), 40 + index % 50, np.uint8)
    pixels[8:24, max(4 * index - 24, 0) : max(4 * index - 16, 0)] = (230, 20, 20)
    pixels[40:56, 16:32] = (20, 20, 230)
    return pixels


def red(index):
    return scene(index)[..., 0] == 230


def red_box(index):
    return Prompt(box=(4 * index - 24, 8, 4 * index - 16, 24))


BLUE_BOX = Prompt(box=(16, 40, 32, 56))


def footage(folder, frames=40, *, video=False, fps=10):
    pictures = [scene(index) for index in range(frames)]
    if video:
        return open_source(write_video(folder / "clip.mp4", pictures, fps=fps))
    write_images(folder / "frames", pictures, name="{:03}.png")
    return open_source(folder / "frames")


def add(source, name, prompts, phrase=""):
    one = NamedObject(name, NamedObject.after(store.objects_on(source)).colour, phrase, prompts)
    store.save(source, None, one)
    return one


def follow(source, objects, frames=None, again=None, engine=None):
    engine = engine or ColourFollower()
    wanted = FrameSet(source, np.array(range(source.frames) if frames is None else frames))
    engine.events = list(Following(engine, source, objects).over(wanted, again))
    return engine


class ColourFollower(EngineSession):
    """It insists on the order of requests that SAM needs, and notes what it was asked."""

    def __init__(self, key="one"):
        self.key, self.found, self.replayed = key, [], []

    def start(self):
        model = ModelInfo("segment", "colours", self.key, details={"takes_prompts": True})
        return EngineInfo(model, EngineSpec("test"), self.key, False)

    def calibrate(self, calibration):
        raise AssertionError

    def close(self):
        pass

    def send(self, request):
        actual = RuntimeInfo("test", "1", "cpu", self.key, "")
        return Reply(self._answer(request), EngineSpec("test"), actual, Timing(), 0)

    def _answer(self, request):
        if isinstance(request, requests.StartFollowing):
            self._way, self._last = -1 if request.backwards else 1, None
            self._channels, self._begun = {}, set()
        elif isinstance(request, requests.MaskObjects):
            boxes = (map(int, prompt.box) for prompt in request.prompts)
            parts = (request.image[top:bottom, left:right] for left, top, right, bottom in boxes)
            return [
                _mask(request.image, part.mean((0, 1)).argmax(), 1)
                if part.max() > 200
                else ObjectMask(None, 1)
                for part in parts
            ]
        elif isinstance(request, requests.Anchor):
            for key, mask in request.masks.items():
                self._channels[key] = request.image[mask].mean(0).argmax()
        elif isinstance(request, requests.FollowStep):
            assert self._last is None or (request.index - self._last) * self._way > 0
            assert self._begun >= set(request.objects) and self._channels.keys() >= {*request.known}
            self._last = request.index
            self._begun |= {*request.known}
            self.found += [request.index] * len(request.objects)
            self.replayed += [request.index] * len(request.known)
            sure = 0.4 if request.index == 20 else 1
            return {k: _mask(request.image, self._channels[k], sure) for k in request.objects}
        return None


def _mask(image, channel, confidence):
    mask = image[..., channel] > 160
    return ObjectMask(mask if mask.any() else None, confidence)
