from fractions import Fraction

import pytest

from pdlightning.inference.classical import read_fitted, write_fitted
from pdlightning.inference.cores import count_cores
from pdlightning.inference.errors import UserError


def test_a_type_outside_the_list_is_not_loaded(tmp_path):
    write_fitted({"classifier": Fraction(1, 3)}, tmp_path)
    with pytest.raises(UserError, match=r"was not loaded.*fractions\.Fraction"):
        read_fitted(tmp_path)


def test_a_process_keeps_to_its_share_of_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    everything = count_cores()
    for share, expected in (("1", 1), ("4096", everything), ("", everything)):
        monkeypatch.setenv("OMP_NUM_THREADS", share)
        assert count_cores() == expected
