"""What a file and the command line mean together: another base, another method, and reserved tags."""

import pickle
from pathlib import Path

import pytest
import yaml

from pdlightning import UserError
from pdlightning.config.loading import load_experiment
from pdlightning.config.shipped import SHIPPED
from pdlightning.config.study import load_study
from pdlightning.config.sweep import load_sweep
from pdlightning.studies.grid import expand_grid
from pdlightning.studies.search import boundary_experiments

QUICKSTART = SHIPPED / "quickstart.yaml"
TO_BASELINE = ["protocol.base=baseline"]


def experiment(*settings):
    return load_experiment({"data.root": "."}, settings)


def file_of(text, name="file.yaml"):
    Path(name).write_text(text)
    return Path(name)


def cells(text, *overrides):
    return expand_grid(load_study(file_of(text), ["data.root=.", *overrides])).experiments


def trials(text, *overrides):
    return boundary_experiments(load_sweep(file_of(text), ["data.root=.", *overrides]))


@pytest.mark.parametrize("base", ["optimized", "optimized-transfer", "wave"])
def test_another_base_replaces_what_the_first_filled_in_and_nothing_else(base):
    own = ["protocol.lr=0.02", "protocol.rotation=10"]  # the second as the base has it
    first = experiment(f"protocol.base={base}", *own)
    stored = file_of(first.to_yaml(), "config.yaml")
    edited = file_of(first.to_yaml().replace(f"base: {base}", "base: baseline", 1), "edited.yaml")
    found = [
        load_experiment(first, TO_BASELINE),
        load_experiment(pickle.loads(pickle.dumps(first)), TO_BASELINE),
        load_experiment(stored, TO_BASELINE),
        load_experiment(edited),
        *cells("base: config.yaml\ngrid: {protocol.base: [baseline]}"),
        *cells("base: config.yaml\nprotocol: {base: baseline}"),
        *cells(first.to_yaml(), "grid.protocol.base=baseline"),
        *trials("base: config.yaml\nspace: {protocol.base: [baseline]}"),
    ]
    assert [each.protocol for each in found] == [experiment(*TO_BASELINE, *own).protocol] * len(found)
    assert load_experiment(stored) == first


def test_in_a_whole_section_of_the_first_release_only_what_differs_from_its_base_stays():
    first = experiment("protocol.lr=0.02", "protocol.flip=false")
    stored = file_of(yaml.safe_dump(first.settings()))
    assert load_experiment(stored) == first
    assert load_experiment(stored, ["protocol.base=wave"]) == experiment(
        "protocol.base=wave", "protocol.lr=0.02", "protocol.flip=false"
    )


def test_a_field_that_was_written_or_edited_wins():
    written = file_of("data.root: .\nprotocol: {base: optimized, flip: true}")
    assert load_experiment(written, TO_BASELINE) == experiment(*TO_BASELINE, "protocol.flip=true")
    edited = file_of(experiment().to_yaml().replace("rotation: 10.0", "rotation: 3"))
    assert load_experiment(edited, TO_BASELINE) == experiment(*TO_BASELINE, "protocol.rotation=3")


@pytest.mark.parametrize(
    ("method", "setting", "owner"),
    [
        ("cnn", "ink.inner_folds=3", "ink"),
        ("census", "protocol.epochs=3", "cnn"),
        ("census", "model.backbone=vgg16", "cnn"),
    ],
)
def test_a_setting_of_another_method_is_refused(method, setting, owner):
    chosen, (key, value) = f"model.method: {method}\n", setting.split("=")
    for load in (
        lambda: experiment(f"model.method={method}", setting),
        lambda: load_experiment(file_of(f"{chosen}{key}: {value}"), ["data.root=."]),
        lambda: load_experiment(QUICKSTART, ["data.root=.", f"model.method={method}", setting]),
        lambda: cells(f"{chosen}seeds: [0, 1]", setting),
        lambda: cells(
            f"cells:\n  a: {{model.method: {owner}}}\n  b: {{model.method: {method}, {key}: {value}}}"
        ),
        lambda: trials(f"{chosen}space: {{data.rendering: [small, large]}}", setting),
    ):
        with pytest.raises(UserError, match=f"{key} is a setting of model.method={owner}, .* on {method}"):
            load()


def test_a_file_can_be_run_with_another_method_and_says_what_is_not_used(capsys):
    stored = file_of(experiment().to_yaml(), "config.yaml")
    for file, unused in {QUICKSTART: "model.backbone, model.size", stored: "the section model"}.items():
        for load in (
            lambda *more: [load_experiment(file, ["data.root=.", *more])],  # noqa: B023
            lambda *more: cells(f"base: {file}", *more),  # noqa: B023
        ):
            assert load("model.method=compression")[0].settings()["model"] == {"method": "compression"}
            assert f"Not used by model.method=compression: {unused}" in capsys.readouterr().err
            assert load() and not capsys.readouterr().err


def test_each_cell_of_a_mixed_study_gets_its_own_methods_settings(capsys):
    text = "protocol.epochs: 3\ngrid: {model.method: [cnn, compression]}"
    network, classical = cells(text, "compression.latent=4")
    assert (network.protocol.epochs, classical.compression.latent) == (3, 4)
    assert capsys.readouterr().err.splitlines() == [
        "Not used by model.method=cnn: compression.latent.",
        "Not used by model.method=compression: protocol.epochs.",
    ]
    assert len(cells(text, "model.method=compression")) == 1


@pytest.mark.parametrize("tag", ["phantom", "Phantom", "diverged", "control", "mlflow.parentRunId", "seed"])
def test_a_study_or_sweep_refuses_a_reserved_tag(tag):
    with pytest.raises(UserError, match="sets that tag itself"):
        cells(f"cells: {{a: {{tracking.tags.{tag}: x}}}}")
    with pytest.raises(UserError, match="sets that tag itself"):
        trials("space: {protocol.flip: [true, false]}", f"tracking.tags.{tag}=x")
