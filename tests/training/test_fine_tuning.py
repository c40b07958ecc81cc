import html
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import pdlightning
from pdlightning import ImageDataModule, UserError, load_experiment, load_splits
from pdlightning.methods.cnn.weights import build_network
from pdlightning.models.evaluate import evaluate
from pdlightning.models.registry import find_model
from pdlightning.models.starting_model import find_starting_model
from pdlightning.process import environment_defaults
from pdlightning.tracking.store import open_store
from tests import tiny

QUICK = ["protocol.epochs=1", "protocol.lr=1e-12", "protocol.min_lr=0", "outputs.figures=false"]


def copy_of(scans, name, keep=slice(None), classes=("Non-PD", "PD")):
    """Some of the scans, without the folder's own split."""
    for before, after in zip(("Non-PD", "PD"), classes, strict=True):
        Path(name, after).mkdir(parents=True)
        for file in sorted(scans.glob(f"*/{before}/*"), key=lambda file: (file.name, file.parts))[keep]:
            shutil.copy(file, Path(name, after, f"{file.parts[-3]}{file.name}"))
    return Path(name).absolute()


def samples(run_id, *parts):
    split = open_store().table(run_id, "split.csv")
    return set(split["sample"][split["part"].isin(parts)])


def point_alias_at(run_id):
    """Registers without the check in a fresh process, which has tests of its own."""
    client, model = open_store().client, find_model(run_id)
    if not client.search_registered_models():
        client.create_registered_model("dat")
    with environment_defaults({"MLFLOW_TRACKING_URI": open_store().uri}):
        version = client.create_model_version("dat", f"models:/{model.model_id}", run_id)
    client.set_registered_model_alias("dat", "champion", version.version)


@pytest.mark.parametrize(
    "reference",
    ["dat@champion", "dat/3", "models:/dat/latest", "runs:/ab12/model", "ab12cd", "m-" + "0" * 32],
)
def test_a_model_reference_is_no_path_unless_there_is_such_a_file(reference):
    settings = {"data.root": ".", "protocol.pretrained": True}
    assert load_experiment(settings, {"model.weights": reference}).starting_model == reference
    assert load_experiment(settings, {"model.weights": "a/w.pt"}).model.weights == Path("a/w.pt").absolute()
    Path(reference).parent.mkdir(parents=True, exist_ok=True)
    Path(reference).touch()
    assert load_experiment(settings, {"model.weights": reference}).starting_model is None


@pytest.mark.slow
def test_a_line_of_fine_tuned_models_never_tests_a_subject_that_one_has_seen(scans):
    first = pdlightning.train(
        tiny.experiment(copy_of(scans, "first", slice(0, 6)), "protocol.epochs=1")
    ).run_id
    point_alias_at(first)
    settings = {"data.root": copy_of(scans, "second", slice(6, 12)), "model.weights": "dat@champion"}
    second = pdlightning.train(settings, QUICK, resume_key="second").run_id

    before, after = (find_starting_model(run) for run in (first, second))
    assert after.architecture | {"normalise": False} == before.architecture
    weights = [load_file(model.weights) for model in (before, after)]
    for name in ("backbone.layer1.0.conv1.weight", "head.decide.1.weight", "mean", "std"):
        torch.testing.assert_close(weights[0][name], weights[1][name])
    assert "dat@champion" in html.unescape(find_model(second).card)

    point_alias_at(second)  # the run goes on with the model that it began with
    assert pdlightning.train(settings, QUICK, resume_key="second").run_id == second
    assert open_store().config(second)["model"]["weights"] == f"dat@champion#{find_model(first).model_id}"

    everyone, seen = copy_of(scans, "all"), samples(first, "train", "val") | samples(second, "train", "val")
    for seed in range(4):
        third = load_experiment({"data.root": everyone, "model.weights": "dat@champion", "split.seed": seed})
        tested = set(load_splits(third).folds[0].test["sample"])
        assert tested and not tested & seen
    scored = open_store().table(evaluate(second, everyone).run_id, "predictions/test.csv")
    assert len(scored) == 37 - len(seen) and not seen & set(scored["sample"])

    with pytest.raises(UserError, match="hasn't seen"):
        load_splits(load_experiment(third, {"data.root": "first", "split.folds": 3}))
    other = pdlightning.train(tiny.experiment(everyone, "protocol.epochs=1")).run_id
    with pytest.raises(UserError, match=r"split.like tests \d+ subjects? that"):
        load_splits(load_experiment(third, {"split.like": other, "split.seed": 0}))


def test_other_classes_get_a_new_classifier_and_another_backbone_is_refused(trained, scans):
    stored = load_file(find_starting_model(trained).weights)
    experiment = tiny.experiment(
        copy_of(scans, "renamed", classes=("left", "right")), f"model.weights={trained}"
    )
    with pytest.raises(UserError, match="load_splits"):
        ImageDataModule(experiment)
    network = build_network(experiment, ImageDataModule(experiment, load_splits(experiment)), download=True)
    changed = [name for name, value in network.state_dict().items() if not torch.equal(value, stored[name])]
    assert changed == ["head.decide.1.weight", "head.decide.1.bias"]

    for setting, message in [
        ("model.backbone=resnet18", "Set model.backbone=test_resnet"),
        ("model.weights=dat@champion", "No model 'dat@champion'"),
        (f"model.weights=dat@champion#m-{'0' * 32}", "is not in"),
        (f"model.weights={find_model(trained).folder}", "NAME@ALIAS"),
    ]:
        with pytest.raises(UserError, match=message):
            pdlightning.train(experiment, [setting, "protocol.pretrained=true"])
    assert len(open_store().search()) == 1


@pytest.mark.slow
def test_a_vote_over_folds_gives_its_first_network_and_bars_all_its_subjects(scans):
    few = tiny.experiment(copy_of(scans, "few", slice(0, 6)), "protocol.epochs=1", "split.folds=2")
    vote = pdlightning.train(few).run_id
    tuned = pdlightning.train({"data.root": copy_of(scans, "all"), "model.weights": vote}, QUICK).run_id
    assert find_starting_model(vote).is_first_fold
    assert not samples(tuned, "test") & samples(vote, "train", "val", "test")

    assert open_store().run(tuned).tags["overlap_unchecked"] == "false"
    shutil.rmtree("few")  # without an ancestor's data, only the same pixels can be recognised
    assert load_splits(load_experiment({"data.root": "all", "model.weights": tuned})).overlap_unchecked
