"""CSV files of metrics, as spreadsheets save them."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.training.helpers import parse, points
from workers.training.reading.table import Csv


@pytest.mark.parametrize(
    "text",
    [
        'step,loss\n500,0.5\n"1,000",0.25\n"1,234,000",0.125\n',
        'step,loss\n500,"0,5"\n1.000,"0,25"\n1.234.000,"0,125"\n',
        "step;loss\n500;0,5\n1.000;0,25\n1.234.000;0,125\n",
        "Global step;loss\n500;0.5\n1'000;0.25\n1'234'000;0.125\n",
        "step\tloss\n500\t0,5\n1\u202f000\t0,25\n1 234 000\t0,125\n",
        "step\tloss\n500\t0.5\n1,000\t0.25\n1,234,000.00\t0.125\n",
        '500,loss,0.5\n"1,000",loss,0.25\n"1,234,000",loss,0.125\n',
        ",step,loss\n0,500,0.5\n,,\n1,1e3,0.25\n2,1234000.0,0.125,\n",
    ],
)
def test_steps_with_thousands_separators_are_read(text):
    metrics = parse(Csv, text, 3)
    assert points(metrics) == {"loss": [(500, 0.5), (1000, 0.25), (1234000, 0.125)]}
    assert not metrics.skipped


@pytest.mark.parametrize(
    ("text", "kind", "example"),
    [
        ("step,loss\n5,0.5\n1,000,0.25\n", "more cells", "1,000,0.25"),
        ("5,loss,0.5\n1,000,loss,0.25\n", "more cells", "1,000,loss,0.25"),
        ("step,loss\n5,0.5\n1.000,0.25\n", "ambiguous", "1.000,0.25"),
        ("step;loss\n5;0,5\n1,500;0,25\n", "ambiguous", "1,500;0,25"),
        ("step;loss\n1.500;2\n5;0,5\n", "ambiguous", "1.500;2"),
        ("step\tloss\n1\t1,500\n5\t0,5\n", "ambiguous", "1 1,500"),
        ("step,loss\n5,0.5\nmean,0.5\n", "no step", "mean,0.5"),
        ("step,loss\n5,0.5\n6,12%\n", "not numbers", "loss = 12%"),
        ("My run, first try\nstep,loss\n5,0.5\n", "no header", "My run, first try"),
        ("step,loss,loss\n5,0.5,7\n", "repeat a name", "loss"),
        ("step,loss\n5,0.5\n6,1.5", "no line end", "6,1.5"),
    ],
)
def test_what_is_in_doubt_is_named_and_the_rest_is_read(text, kind, example):
    metrics = parse(Csv, text, 3)
    assert points(metrics) == {"loss": [(5, 0.5)]}
    ((told, counted),) = metrics.skipped.items()
    assert kind in told and counted == (1, example)


@given(
    st.lists(st.integers(0, 10**8), min_size=1, max_size=6, unique=True).map(sorted),
    st.sampled_from(",;\t"),
    st.sampled_from(["", ",", ".", " ", "'"]),
    st.sampled_from(".,"),
)
def test_a_row_is_read_rightly_or_counted(steps, separator, thousands, decimal):
    text = io.StringIO()
    rows = [(f"{step:,}".replace(",", thousands), f"0{decimal}25") for step in steps]
    csv.writer(text, delimiter=separator).writerows([("step", "loss"), *rows])
    metrics = parse(Csv, text.getvalue())
    read = points(metrics).get("loss", [])
    assert set(read) <= {(step, 0.25) for step in steps}
    assert len(read) + sum(count for count, _ in metrics.skipped.values()) == len(steps)
    assert thousands == decimal or not metrics.skipped
