import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdlightning.inference.spreadsheet import from_csv, to_csv

AWKWARD = [
    "NA",
    "007",
    "1",
    "=1+1",
    "'=1",
    "+1",
    "-1",
    "@A1",
    " =1",
    "\t1",
    "\r1",
    "a\nb",
    'a,"b"',
    "",
    "True",
    "é",
]


def round_trip(table):
    Path("table.csv").write_bytes(to_csv(table).encode())
    return from_csv("table.csv")


@given(
    st.lists(
        st.tuples(st.sampled_from(AWKWARD) | st.text(), st.floats(), st.integers(-9999, 9999)), min_size=1
    )
)
def test_a_table_reads_back_exactly(rows):
    table = pd.DataFrame(rows, columns=["label", "=p", "fold"]).assign(kept=True)
    pd.testing.assert_frame_equal(round_trip(table), table, check_exact=True)


def test_no_cell_or_header_starts_a_formula_and_numbers_stay_numbers():
    header, *rows = csv.reader(io.StringIO(to_csv(pd.DataFrame({"=1+1": AWKWARD, "x": -1.5})), newline=""))
    assert header == ["'=1+1", "x"]
    assert not any(text.lstrip(" ").startswith(tuple("=+-@\t\r")) for text, _ in rows)
    assert {number for _, number in rows} == {"-1.5"}


@pytest.mark.parametrize("cells", [["007", "010"], ["NA", "null"], ["1", "x"]])
def test_text_in_any_column_is_not_taken_for_a_number_or_a_gap(cells):
    assert round_trip(pd.DataFrame({"site": cells}))["site"].tolist() == cells


def test_gaps_and_empty_tables():
    assert to_csv(pd.DataFrame({"a": [None, "x"], "b": [np.nan, 0.1]})) == "a,b\n,\nx,0.1\n"
    assert list(round_trip(pd.DataFrame(columns=["label", "fold"]))) == ["label", "fold"]
