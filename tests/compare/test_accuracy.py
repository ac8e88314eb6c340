from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.core.errors import InputError
from workers.tasks.match.accuracy import read_homography


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1 0 2.5\r\n\r\n0 1 0\r\n0 0 1e0\r\n",
        "[[1, 0, 2.5], [0, 1, 0], [0, 0, 1]]",
        "<H><rows>3</rows><data>1 0 2.5 0 1 0 0 0 1</data></H>",
        "%YAML:1.0\nH:\n  rows: 3\n  data: [1., 0., 2.5, 0., 1., 0., 0., 0., 1.]",
    ],
)
def test_a_homography_as_people_save_it(tmp_path, text):
    (tmp_path / "h").write_bytes(text.encode())
    assert read_homography(tmp_path / "h").tolist() == [[1, 0, 2.5], [0, 1, 0], [0, 0, 1]]


@given(
    st.lists(st.sampled_from(["1", "1", "1", "nan", "2,5", "x", "<data>", "1e999"]), max_size=11)
)
def test_anything_else_is_refused(tmp_path_factory, words):
    path = tmp_path_factory.mktemp("truth") / "h"
    path.write_text(" ".join(words))
    with suppress(InputError):
        assert np.isfinite(read_homography(path)).sum() == 9
