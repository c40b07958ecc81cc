"""Every shipped file loads at full size, and a study of each method runs, scaled down, on phantoms."""

from functools import cache

import pytest

from pdlightning.config.loading import commands_for, load_experiment, read_yaml
from pdlightning.config.study import load_study
from pdlightning.config.sweep import load_sweep
from pdlightning.inference.cnn.pretrained import backbone_config
from pdlightning.phantoms import synth
from pdlightning.studies.grid import expand_grid
from pdlightning.studies.search import boundary_experiments
from pdlightning.tracking.store import open_store
from tests.conftest import REPOSITORY

FILES = sorted((REPOSITORY / "experiments").rglob("*.yaml"))
# The studies that run, and what makes their grids small.
RUN = {
    "datspect/small.yaml": ["protocol.base=optimized", "controls.of=test_resnet"],
    "datspect/compression.yaml": ["data.task=pd-vs-control", "compression.classifier=[rbf-svm]"],
    "drawings/sources.yaml": ["cells=[ink,ink (source left out)]"],
    "drawings/heads.yaml": ["model.convolutions=true", "split.as_published=true", "headline=null"],
    "fmri/loso.yaml": ["cells=[subsets]"],
}

SMALLER = {
    "cnn": ["model.size=32", "protocol.epochs=1"],
    "compression": ["compression.epochs=1", "compression.size=16", "compression.inner_folds=2"],
    "census": ["census.presets=[linear-svm,fine-knn]", "census.subsets=2", "census.inner_folds=2"],
    "ink": ["ink.candidates=[measures]"],
}


def command_for(file):
    return commands_for(read_yaml(file))[0]


def experiments_in(file):
    root = ["data.root=."]
    return {
        "train": lambda: [load_experiment(file, root)],
        "study": lambda: expand_grid(load_study(file, root)).experiments,
        "sweep": lambda: boundary_experiments(load_sweep(file, root)),
    }[command_for(file)]()


def scaled_down(file):
    first, written = experiments_in(file)[0], read_yaml(file)
    overrides = [
        *SMALLER[first.model.method],
        "split.repeats=1",
        "outputs.figures=false",
        "outputs.umap=false",
    ]
    if first.model.frozen:
        overrides += ["model.backbone=resnet18", "protocol.copies=1", "split.folds=null"]
    elif first.model.method == "cnn":
        fuses_backbones = any(
            one.get("over") == "model.backbone" for one in written.get("fusions", {}).values()
        )
        backbones = "[test_resnet,test_efficientnet]" if fuses_backbones else "test_resnet"
        overrides += [f"model.backbone={backbones}", "protocol.pretrained=false"]
    if isinstance(first.split.folds, int) and not first.model.frozen:
        overrides.append("split.folds=2")
    for key, fewer in {"seeds": "seeds=0", "controls": "controls.permutations=1"}.items():
        overrides += [fewer] if key in written else []
    return overrides


@pytest.fixture(scope="module")
def phantoms_for(tmp_path_factory):
    @cache
    def make(kind):
        folder = tmp_path_factory.mktemp("phantoms") / kind
        if kind == "sources":
            for source in ("drawings", "tablet"):
                synth(source, folder / source, subjects=8)
        else:
            synth(kind, folder, subjects={"large": 40, "small": 20}.get(kind, 12))
        return folder

    def choose(file):
        if file.stem == "sources":
            return make(file.stem)
        if file.parent.name in ("drawings", "fmri"):
            return make(file.parent.name)
        return make(experiments_in(file)[0].data.rendering)

    return choose


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_it_is_valid_at_full_size(file):
    experiments = experiments_in(file)
    assert all(backbone_config(experiment.model.backbone) for experiment in experiments)
    assert {experiment.split.as_published for experiment in experiments} == {"as-published" in file.name}
    if command_for(file) == "study":
        assert len({experiment.to_yaml() for experiment in experiments}) == len(experiments)


@pytest.mark.slow
@pytest.mark.parametrize("name", RUN)
def test_it_runs(cli, name, phantoms_for):
    file = REPOSITORY / "experiments" / name
    line = ["study", file, f"data.root={phantoms_for(file)}", *scaled_down(file), *RUN[name], "--json"]
    result = cli(*line).json

    store = open_store()
    assert {run.status for run in store.search()} == {"FINISHED"}
    assert len(result["runs"]) == len(cli(*line, "--dry-run").json["cells"])
    for run in map(store.run, result["runs"]):
        table = store.table(run.id, "predictions/test.csv")
        assert table["label"].nunique() > 1
        assert run.metrics["test/accuracy"] == pytest.approx((table["prediction"] == table["label"]).mean())
        assert run.tags["phantom"] == "true"
        assert (run.tags["as_published"] == "true") == ("split.as_published=true" in line)
