"""The saved view's choices, and the names and marks that the list shows. tests/ui opens it in a browser."""

import json

import pytest
from PIL import Image

from pdlightning.caveats import CAVEATS_TAG
from pdlightning.evaluation.figures import prediction_figures, save_for_preview
from pdlightning.evaluation.figures.style import without_margins
from pdlightning.studies.description import rows_table
from pdlightning.tracking.logger import start_run
from pdlightning.tracking.names import child_name, marked_name, model_name
from pdlightning.tracking.states import FOLD
from pdlightning.tracking.store import open_store
from pdlightning.tracking.views import VIEW_TAG
from tests.predictions import CLASSES, from_counts, table_of
from tests.stored_runs import stored_run

SCORED = {"test/accuracy": 0.8, "test/auroc": 0.9}


def add_run(metrics=SCORED, params=None, **tags):
    with start_run(open_store(), "e", "run", params=params, tags=tags) as logger:
        logger.log_results(metrics)
    return logger.run


def view_of(run):
    return json.loads(open_store().client.get_experiment(run.experiment_id).tags[VIEW_TAG])


def test_the_view_follows_the_runs_until_a_user_saves_a_change_to_it():
    def state(*arguments, **tags):
        return json.loads(view_of(add_run(*arguments, **tags))["state"])

    shared = {"model.size": 64}
    assert (
        state({"best_val/auroc": 0.7}, shared | {"protocol.lr": 1})["orderByKey"]
        == "metrics.`best_val/auroc`"
    )
    second = state(SCORED, shared | {"protocol.lr": 2})
    assert second["orderByKey"] == "metrics.`test/auroc`"
    assert [key for key in second["selectedColumns"] if "params" in key] == ["params.`protocol.lr`"]
    assert state(**{FOLD: True})["orderByKey"] == "metrics.`test/auroc_low`"
    assert state({"test/accuracy": 0.8})["orderByKey"] == "metrics.`test/balanced_accuracy_low`"
    assert "metrics.`my_loss`" in state({"my_loss": 0.1})["selectedColumns"]

    run = add_run()
    own = view_of(run) | {"updatedAt": 2e12, "state": "{}"}
    open_store().client.set_experiment_tag(run.experiment_id, VIEW_TAG, json.dumps(own))
    assert view_of(add_run()) == own


def test_an_earlier_versions_run_gets_its_caveats_in_the_list():
    store, earlier = open_store(), add_run(phantom=True, as_published=True)
    store.client.delete_tag(earlier.id, CAVEATS_TAG)
    add_run()
    assert set(store.run(earlier.id).tags[CAVEATS_TAG].split(", ")) == {"phantom data", "as published"}


def test_names_show_their_marks_first_and_once():
    tags = {"as_published": True, "control": "shuffled-labels"}
    name = marked_name(child_name("a study with a very long name #2", "lr=0.1, seed 0"), tags)
    assert name == "[shuffled] [as published] a study with a … name #2, lr=0.1, seed 0"
    assert marked_name(f"fold 0 of {name}", tags).startswith("[shuffled] [as published] fold 0 of a study")
    assert model_name("baseline, seed 0") == "baseline, seed 0"


def test_a_stored_figure_names_its_set_and_caveats_and_is_wide_enough_for_the_preview(tmp_path):
    figure = prediction_figures(table_of(*from_counts(3, 2, 2, 3)), CLASSES, "Validation set")["roc"]()
    save_for_preview(figure, tmp_path / "roc.png", ["phantom data"])
    assert figure.get_supxlabel() == "Phantom data"
    assert figure.axes[0].texts[-1].get_text().startswith("Validation set: 10 samples")
    with Image.open(tmp_path / "roc.png") as wide:
        cropped = without_margins(wide)
    assert wide.width / wide.height == pytest.approx(2, abs=0.01)
    assert cropped.width / cropped.height == pytest.approx(1.05, abs=0.05)


def test_the_table_of_a_large_study_fits_its_description_and_keeps_the_headline():
    store = open_store()
    run = store.run(stored_run(table_of(*from_counts(3, 2, 2, 3))))
    rows = {f"{'a long label ' * 10}{number}": [run] for number in range(125)}
    table, legend = rows_table(store, rows, headline=list(rows)[-1])
    shown = table.splitlines()[2:]
    assert len(table) < 5000 and "124]" in shown[0] and "headline" in shown[0]
    assert f"The report has the {125 - len(shown)} other rows." in legend
