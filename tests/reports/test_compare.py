import numpy as np
import pytest
from scipy.stats import binomtest

from pdlightning.tracking.logger import start_run
from pdlightning.tracking.store import open_store
from tests.predictions import table_of
from tests.stored_runs import stored_parent, stored_run

LABELS = np.arange(60) % 2


def with_errors(count, **options):
    return table_of(LABELS, np.where((np.arange(60) < count) ^ LABELS, 0.8, 0.2), **options)


def test_runs_on_the_same_samples_are_tested_and_the_others_only_shown(cli):
    weak, strong, middle = (stored_run(with_errors(count), f"{count} errors") for count in (14, 2, 8))
    other = stored_run(with_errors(2, prefix="other"), "elsewhere", tags={"as_published": "true"})

    found = cli("compare", weak[:8], strong, middle, other, "--json").json
    assert [run["metrics"]["accuracy"] for run in found["runs"]] == pytest.approx(
        [46 / 60, 58 / 60, 52 / 60, 58 / 60]
    )
    assert found["untested"] == [[run, other] for run in (weak, strong, middle)]
    tests = {
        test["test"]: test for test in found["tests"] if (test["first"], test["second"]) == (weak, strong)
    }
    assert set(tests) == {"sign-flip", "McNemar", "DeLong"}
    assert tests["McNemar"]["difference"] == pytest.approx(0.2)
    assert tests["McNemar"]["p_holm"] == pytest.approx(3 * binomtest(0, 12).pvalue)

    printed = cli("compare", weak, strong, other).out
    assert "0.767 [0.646, 0.856]" in printed
    assert "as published" in printed
    assert f"Not tested, since their test samples or labels differ: {weak[:8]} and {other[:8]}" in printed


def test_what_cannot_be_compared_is_refused_with_the_fix(cli):
    run, unscored = stored_run(with_errors(2)), stored_run(None, val=with_errors(2))
    with pytest.raises(KeyError), start_run(open_store(), "tests", "broken") as broken:
        raise KeyError
    for others, cause in {
        (): "at least two runs",
        (run[:6],): "named twice",
        (stored_parent(),): "pdlightning report",
        (unscored,): "outputs.test=true",
        (broken.run_id,): "is FAILED",
    }.items():
        assert cause in cli("compare", run, *others, code=2).err
