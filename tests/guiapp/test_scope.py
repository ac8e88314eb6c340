from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from guiapp.state.selection import Scope
from workers.core.frames import Sampling, Source


@given(st.integers(1, 400), st.integers(1, 60), st.sampled_from([0.2, 1, 2, 5]), st.data())
def test_the_count_is_that_of_the_frames_which_a_job_gets(frames, rate, fps, data):
    source = Source(Path("/a"), "a.mp4", "video", frames, 8, 8, frames / rate, "key")
    first, last = sorted(data.draw(st.tuples(*[st.integers(0, frames - 1)] * 2)))
    slots = np.floor(np.arange(frames) / rate * fps + 1e-6)
    taken = np.unique(slots, return_index=True)[1]
    count = max(np.count_nonzero((first <= taken) & (taken <= last)), 1)
    by_rate = Scope("range", "", (), (source,), (first, last), Sampling(fps=fps))
    assert by_rate.size().startswith(f"About {count} frame")
    by_step = Scope("range", "", (), (source,), (first, last), Sampling(every=rate))
    assert by_step.size().startswith(f"{len(by_step.frame_sets()[0])} frame")
