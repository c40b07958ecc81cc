import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import pdlightning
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


def test_the_function_gives_frames():
    runs = [stored_run(with_errors(count), f"{count} errors") for count in (14, 2)]
    table = pdlightning.compare(runs)
    assert isinstance(table, pd.DataFrame) and table.equals(pdlightning.compare(*runs))
    assert list(table["specificity"]) == pytest.approx([23 / 30, 29 / 30])
    test = table.tests.set_index(["metric", "test"]).loc["accuracy", "sign-flip"]
    assert [test["first"], test["second"]] == runs and test["low"] < 0.2 < test["high"]


@pytest.mark.slow
def test_a_champion_and_a_challenger_are_compared_on_their_test_sets_or_on_a_cohort(cli, scans):
    settings = {"data.root": scans, "outputs.figures": False, "compression.encoder": "pca"}
    settings |= {"compression.size": 8, "compression.inner_folds": 2, "compression.classifier": "logistic"}
    for latent, alias in ((1, "champion"), (3, None)):
        run = pdlightning.train({"model.method": "compression"}, settings | {"compression.latent": latent})
        pdlightning.register(run.run_id, "dat", alias)
    own = cli("compare", "dat@champion", "dat/2", "--json").json
    assert [each["name"] for each in own["runs"]] == ["dat/1", "dat/2"] and own["tests"]
    assert own["runs"][1]["run_id"] == run.run_id
    assert "named twice" in cli("compare", "dat@champion", "dat/1", code=2).err

    cohort = pdlightning.synth("small", "other", subjects=10, seed=5)
    table = pdlightning.compare(
        "dat@champion", run.run_id[:8], cohort, "outputs.figures=false", unrelated_ids=True
    )
    assert list(table["samples"]) == [10, 10] and len(table.tests) and not table.untested
    assert "Add --cohort" in cli("compare", "dat/1", "dat/2", "data.task=all", code=2).err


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
