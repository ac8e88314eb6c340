import math

import pytest

from tests.benchmarks.__main__ import print_figures
from tests.benchmarks.harness import Figure


@pytest.mark.parametrize(
    ("values", "status"), [([2, 3], 0), ([1.9, 3], 1), ([2, math.nan], 1), ([], 1)]
)
def test_a_miss_or_no_figure_at_all_exits_1(values, status):
    assert print_figures(Figure("speed", value, at_least=2) for value in values) == status
