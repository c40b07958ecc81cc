"""Finished runs with given predictions, recorded as a method would record them."""

import json

import pandas as pd

from pdlightning.config.experiment import OutputsConfig
from pdlightning.inference.spreadsheet import to_csv
from pdlightning.methods.base import Details
from pdlightning.methods.cross_validation import Outcome
from pdlightning.tracking.logger import start_run
from pdlightning.tracking.store import open_store
from pdlightning.training.finalize import finalize_run
from pdlightning.training.splitting import load_splits
from tests.predictions import CLASSES

_SPLIT_COLUMNS = ["sample", "subject", "label", "kind", "repeat", "fold"]


def stored_run(
    test, name="run", *, train=None, val=None, classes=CLASSES, tags=None, params=None, parent=None, **outcome
):
    parts = {"train": train, "val": val, "test": test}
    split = pd.concat(
        rows.reindex(columns=_SPLIT_COLUMNS, fill_value="").assign(part=part)
        for part, rows in parts.items()
        if rows is not None
    )
    tags = {"kind": "run", "classes": json.dumps(classes)} | (tags or {})
    with start_run(open_store(), "tests", name, params=params, tags=tags, parent=parent) as logger:
        for epoch, accuracy in enumerate(outcome.pop("curve", ())):
            logger.log_metrics({"train/accuracy": accuracy, "val/accuracy": accuracy - 0.1}, epoch)
        result = Outcome(None, test, val, Details("Given.", split=split, **outcome))
        return finalize_run(
            logger, result, classes, outputs=OutputsConfig(figures=bool(result.details.figures))
        ).run_id


def stored_parent(name="study", **tags):
    with start_run(open_store(), "tests", name, tags={"kind": "study"} | tags) as logger:
        return logger.run_id


def stored_split(experiment):
    """A finished run with the experiment's own config and split, and made-up answers."""
    splits = load_splits(experiment)
    tested = splits.table[splits.table["part"] == "test"].drop(columns="part")
    classes = splits.cohort.classes
    answers = tested.assign(prediction=tested["label"], **{f"p_{name}": 0.5 for name in classes})
    run_id = stored_run(answers, classes=classes)
    client = open_store().client
    client.log_text(run_id, to_csv(splits.table), "split.csv")
    client.log_text(run_id, experiment.to_yaml(), "config.yaml")
    return run_id
