import shutil

import pytest

import pdlightning
from pdlightning.models.evaluate import evaluate_together
from pdlightning.models.registry import run_of_model
from pdlightning.phantoms import synth
from pdlightning.tracking.store import open_store
from tests import tiny


@pytest.mark.slow
def test_evaluate_leaves_out_everyone_that_the_model_has_seen(cli, volumes, tmp_path):
    result = pdlightning.train(tiny.experiment(volumes))
    same = cli("evaluate", result.run_id, volumes, "--json")
    assert "trained or tuned" in same.err
    for name in ("test/samples", "test/subjects", "test/loss", "test/ece_calibrated"):
        assert same.json["metrics"][name] == pytest.approx(result.metrics[name], abs=1e-5)

    synth("large", tmp_path / "other", subjects=30, seed=5)
    other = cli("evaluate", result.run_id, tmp_path / "other", "--json")
    assert other.json["metrics"]["test/subjects"] == 30 and "trained or tuned" not in other.err
    assert set(open_store().table(other.json["run_id"], "predictions/test.csv")["label"]) == {"PD", "Non-PD"}


def test_a_model_chosen_on_its_test_set_has_seen_that_too(cli, scans):
    run_id = pdlightning.train(tiny.experiment(scans, "split.as_published=true", "protocol.epochs=1")).run_id
    assert "no subject that the model hasn't seen" in cli("evaluate", run_id, scans, code=2).err


@pytest.mark.slow
def test_models_are_scored_on_the_subjects_that_none_has_seen_and_show_it(cli, scans, trained):
    store = open_store()
    pdlightning.register(trained, "dat", "champion")
    store.client.update_model_version("dat", "1", "Mine.")
    for folder in scans.glob("*/*/"):  # without the split that came with them
        shutil.copytree(folder, f"pooled/{folder.name}", dirs_exist_ok=True)
    other = pdlightning.train(tiny.experiment("pooled", "protocol.epochs=1", "split.test=0.6"))
    tested = [set(store.table(run, "predictions/test.csv")["sample"]) for run in (trained, other.run_id)]
    unseen = tested[0] & tested[1]
    assert set() < unseen < tested[0]

    results = evaluate_together(["dat@champion", other.run_id], str(scans), ["outputs.figures=false"])
    assert [result.tags["model"] for result in results] == ["dat/1", other.run_id]
    for result in results:
        assert set(store.table(result.run_id, "predictions/test.csv")["sample"]) == unseen
    with pytest.raises(pdlightning.UserError, match="named twice"):
        evaluate_together(["dat@champion", "dat/1"], scans)

    later = pdlightning.evaluate(trained, scans, ["outputs.figures=false"])
    (version,) = pdlightning.models().to_dict("records")
    assert [one["run_id"] for one in version["evaluations"]] == [later.run_id, results[0].run_id]
    assert version["evaluations"][1]["test/samples"] == len(unseen)
    for key in ("test/samples", "test/subjects", "test/majority_baseline", "test/accuracy_low"):
        assert version[key] == store.run(trained).metrics[key]
    description = store.client.get_model_version("dat", "1").description
    assert description.startswith("Mine.")
    for text in (description, pdlightning.models("dat@champion"), cli("models").out):
        assert text.count(later.run_id[:8]) == text.count(results[0].run_id[:8]) == 1
        assert later.summary.text("accuracy") in text

    assert run_of_model(store, "dat@champion")[0] == "dat/1"
    pdlightning.resume(trained, ["protocol.epochs=4"])
    assert "its run has gone on" in cli("models").out and "was resumed" in pdlightning.models("dat/1")
    with pytest.raises(pdlightning.UserError, match="was resumed after dat/1"):
        run_of_model(store, "dat@champion")
