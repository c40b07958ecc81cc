"""Study files, as `--dry-run` reads them."""

from pathlib import Path

import pytest

from pdlightning.config.study import load_study
from pdlightning.studies.grid import expand_grid

GRID = """
data: {root: scans}
grid:
  model.backbone: [resnet18, vgg16]
  protocol.lr: [1e-3, 1e-4]
"""
DRAWINGS = """
data.root: scans
cells:
  spiral: {data.kind: spiral, protocol: {base: spiral}}
  wave v1.0: {data.kind: wave, protocol.base: wave}
grid: {model.backbone: [resnet18, vgg16]}
fusions: {vote: {rule: soft}}
headline: vgg16, vote
controls: {permutations: 2}
"""


def grid_of(text, *overrides):
    Path("study.yaml").write_text(text)
    return expand_grid(load_study(Path("study.yaml"), overrides))


def labels(text, *overrides):
    return [row.label for row in grid_of(text, *overrides).rows]


def test_dry_run_lists_every_cell_and_seed_without_data_or_a_store(cli):
    Path("study.yaml").write_text("grid: {protocol.flip: [true, false]}\nseeds: [3, 4]")
    cells = cli("study", "study.yaml", "--dry-run", "--json").json["cells"]
    assert [(cell["values"]["protocol.flip"], cell["seed"]) for cell in cells] == [
        (True, 3),
        (False, 3),
        (True, 4),
        (False, 4),
    ]
    assert "flip=false  4" in cli("study", "study.yaml", "--dry-run").out
    assert not Path("mlruns").exists()


def test_the_base_is_found_beside_the_file_and_each_layer_overrides_the_one_before():
    Path("files").mkdir()
    Path("files/base.yaml").write_text(
        "data: {root: a}\nprotocol: {epochs: 1, lr: 1, batch_size: 2, flip: no}"
    )
    Path("files/study.yaml").write_text(
        "base: base.yaml\nprotocol: {lr: 2, batch_size: 3}\n"
        "cells: {one: {protocol.batch_size: 4, data.root: b}}"
    )
    (experiment,) = expand_grid(load_study(Path("files/study.yaml"), ["data.root=c"])).experiments
    protocol = experiment.protocol
    assert (protocol.epochs, protocol.lr, protocol.batch_size, experiment.data.root.name) == (1, 2, 4, "c")


def test_a_protocol_on_the_grid_brings_its_own_fields():
    found = grid_of("base: {data.root: a}\ngrid: {protocol: {base: [baseline, optimized]}}")
    assert [experiment.protocol.flip for experiment in found.experiments] == [False, True]


def test_checkpoints_are_dropped_unless_asked_for():
    assert not grid_of(GRID).experiments[0].tracking.keep_checkpoint
    assert grid_of(GRID, "tracking.keep_checkpoint=true").experiments[0].tracking.keep_checkpoint


def test_the_command_line_replaces_an_axis_or_adds_one():
    assert labels(GRID, "model.backbone=resnet50") == ["resnet50, lr=1e-3", "resnet50, lr=1e-4"]
    assert len(labels(GRID, "protocol.lr=[1,2,3]", "grid.protocol.flip=[true,false]")) == 12
    assert grid_of(GRID, "model.backbone=resnet50").varied_keys == ["protocol.lr"]
    slices = "data.root: a\ngrid: {data.slices: [[41], [42, 43]]}"
    assert labels(slices, "data.slices=[40,41]") == ["slices=40 41"]


@pytest.mark.parametrize(
    ("line", "override", "seeds"),
    [
        ("seed: 7", "workers=1", [7]),
        ("  seed: [1, 2]", "workers=1", [1, 2]),
        ("seeds: [1, 2]", "seed=5", [5]),
        ("  seed: [1, 2]", "seeds=[3,4]", [3, 4]),
        ("  seed: [1, 2]", "seed=5", [5]),
        ("", "seeds=3", [3]),
    ],
)
def test_seeds_however_they_are_written(line, override, seeds):
    assert sorted({child.seed for child in grid_of(GRID + line, override).children}) == seeds


def test_a_fusion_takes_the_place_of_its_axis_and_its_control_shuffles_its_members():
    found = grid_of(DRAWINGS)
    assert [member.label for member in found.headline.members] == ["spiral, vgg16", "wave v1.0, vgg16"]
    assert found.headline.values == {"model.backbone": "vgg16"}
    controls = [(child.row.label, child.seed) for child in found.children if child.role == "control"]
    assert controls == [(f"{row}, vgg16", seed) for seed in (0, 1) for row in ("spiral", "wave v1.0", "vote")]


def test_a_headline_survives_a_replaced_axis():
    assert grid_of(DRAWINGS, "model.backbone=[resnet50,resnet18]").headline.label == "vote, resnet50"


def test_a_headline_may_name_a_cell_with_a_comma():
    text = GRID + 'cells: {"a, b": {}, a: {protocol.flip: true}}\nheadline: "vgg16, lr=1e-3, a, b"'
    assert grid_of(text).headline.label == "a, b, vgg16, lr=1e-3"
    assert grid_of(text, "headline=vgg16, lr=1e-3, a").headline.label == "a, vgg16, lr=1e-3"


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("cells: {a: {}}", "study", ["train", "sweep"]),
        ("seeds: [0, 1]", "study", ["train", "sweep"]),
        ("controls.permutations: 2", "study", ["train", "sweep"]),
        ("grid: {}", "study", ["train", "sweep"]),
        ("base: other.yaml", "study", ["train"]),
        ("base: other.yaml\nspace: {protocol.lr: [1, 2]}", "sweep", ["train", "study"]),
    ],
)
def test_another_commands_file_is_recognised(cli, text, right, wrong):
    Path("file.yaml").write_text(text)
    for command in wrong:
        assert f"Run it with `pdlightning {right}`" in cli(command, "file.yaml", code=2).err


def test_only_a_single_cell_is_the_headline_without_being_named():
    assert grid_of(GRID).headline is None
    assert grid_of("data.root: a").headline.label == "study"


def test_cells_can_be_chosen_and_a_fusion_of_one_is_left_out(capsys):
    chosen = labels(DRAWINGS, "cells=spiral", "headline=null", "model.backbone=vgg16")
    assert chosen == ["spiral, vgg16"]
    assert "Left out the fusion vote" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        (GRID + "  protocol.epoch: [1]", "", "Did you mean protocol.epochs?"),
        (
            GRID + "  protocol.epochs: [1, 0]",
            "",
            "cell `resnet18, lr=1e-3, epochs=0`: protocol.epochs is '0'",
        ),
        (GRID + "  protocol.epochs: []", "", "grid.protocol.epochs has no values"),
        (GRID + "  protocol.epochs: [1, 1]", "", "List each value and name only once"),
        (GRID + "  split: [{folds: 2}]", "", "use `cells`"),
        (GRID + "cells: {a: {protocol.lr: 1}}", "", "both the grid and cells.a set protocol.lr"),
        (GRID + "cells: {a: {seed: 1}}", "", "use `seeds`"),
        (GRID + "cells: [a, b]", "", "Write it as keys and values"),
        (GRID + "base: missing.yaml", "", "missing.yaml: no such file"),
        (GRID + "base: study.yaml", "", "base is itself a study"),
        (GRID + "fusions: {f: {rule: soft}}", "", "Use model.backbone or protocol.lr"),
        (GRID + "fusions: {f: {rule: soft, over: model.backbone, members: [vgg16, vg]}}", "", "no vg among"),
        (GRID + "headline: vgg16", "", "names 2 rows"),
        (GRID, "controls.of=vgg19", "names 0 rows"),
        (GRID, "worker=2", "Did you mean workers?"),
        (GRID, "model.method=census", "grid.model.backbone has no effect"),
        (GRID, "workers=0", "workers is '0'"),
        (GRID, "ray=local", "HOST:PORT"),
        (GRID, "cells=a", "there is no cell a"),
        (
            GRID + "".join(f"  protocol.{key}: {list(range(1, 99))}\n" for key in "abcde"),
            "",
            "limit is 2,000",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_before_anything_runs(cli, text, override, message):
    Path("study.yaml").write_text(text)
    assert message in cli("study", "study.yaml", *filter(None, [override]), code=2).err
    assert not Path("mlruns").exists()
