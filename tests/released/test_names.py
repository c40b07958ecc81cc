"""The Python names in the released commit's README and docs stay where they are."""

from importlib import import_module

import pytest

import pdlightning


@pytest.mark.parametrize(
    "path",
    [
        "pdlightning.train",
        "pdlightning.resume",
        "pdlightning.load_model",
        "pdlightning.score",
        "pdlightning.read_scan",
        "pdlightning.UserError",
        "pdlightning.inference.spreadsheet.from_csv",
        "pdlightning.inference.census.presets.make_preset",
    ],
)
def test_a_documented_name_imports(path):
    module, _, name = path.rpartition(".")
    assert callable(getattr(import_module(module), name))


def test_a_result_has_its_run_metrics_and_intervals(cli, scans):
    settings = ["compression.encoder=pca", "compression.classifier=logistic", "compression.inner_folds=2"]
    result = pdlightning.train(
        {"model": {"method": "compression"}}, [f"data.root={scans}", "outputs.figures=false", *settings]
    )
    (run,) = cli("runs", "--json").json
    assert result.run_id == run["run_id"]
    assert result.metrics["test/auroc"] == run["metrics"]["test/auroc"]
    assert "auroc" in result.summary.intervals
    low, high = result.summary.intervals["accuracy"]
    assert (low, high) == (run["metrics"]["test/accuracy_low"], run["metrics"]["test/accuracy_high"])
