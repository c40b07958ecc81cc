from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_fscore_support

from pdlightning import UserError, load_model, train
from pdlightning.inference.integrity import CONTENT, content_digest
from pdlightning.inference.model import Model
from pdlightning.models.fuse import fuse
from pdlightning.models.packaging import write_model
from pdlightning.models.registry import find_model
from pdlightning.models.stored import read_mlmodel, requirements_of
from pdlightning.tracking.store import open_store
from tests import tiny
from tests.predictions import from_counts, table_of
from tests.stored_runs import stored_run


def predictions(run_id, part="test"):
    return open_store().table(run_id, f"predictions/{part}.csv")


def drawings(kind, labels, scores, subjects=None):
    return table_of(labels, scores, subjects, prefix=kind, kind=kind)


def test_members_are_joined_sample_by_sample_and_their_marks_are_kept(cli):
    columns = np.array([[0.9, 0.8, 0.4, 0.45], [0.55, 0.55, 0.55, 0.05]]).T
    runs = [
        stored_run(
            table_of([1, 0], scores).iloc[:: (-1) ** i],
            val=table_of([1, 0], scores, subjects=[8, 9], prefix="v"),
            tags={"phantom": str(i == 2).lower()},
            params={"data.task": "pd-vs-control", "model.backbone": f"net{i}"},
        )
        for i, scores in enumerate(columns)
    ]
    fuzzy = cli("fuse", *runs, "--rule", "fuzzy", "--json").json
    assert list(predictions(fuzzy["run_id"])["prediction"]) == ["PD", "Control"]
    assert fuzzy["metrics"]["test/accuracy"] == 1
    assert not {"test/auroc", "test/ece"} & set(fuzzy["metrics"])
    assert list(predictions(fuse(runs, "fuzzy", top_k=1).run_id)["prediction"]) == ["PD", "PD"]

    store = open_store()
    soft = store.run(fuse(runs, "soft").run_id)
    for part in ("test", "val"):
        assert list(predictions(soft.id, part)["p_PD"]) == pytest.approx(columns.mean(axis=0))
    assert (soft.tags["kind"], soft.tags["phantom"], soft.status) == ("fusion", "true", "FINISHED")
    assert soft.params == {
        "data.task": "pd-vs-control",
        "fusion.rule": "soft",
        "fusion.members": " ".join(runs),
    }
    assert len(store.table(soft.id, "split.csv")) == 4


def test_pool_on_the_papers_confusion_matrices_gives_its_ensemble_figures():
    runs = [
        stored_run(
            drawings(kind, *from_counts(*counts)),
            train=drawings(kind, *from_counts(*counts)).assign(sample=lambda rows: rows["sample"] + "-train"),
            tags={"as_published": "true"},
        )
        for kind, counts in {"spiral": (13, 2, 1, 14), "wave": (14, 1, 0, 15)}.items()
    ]
    result = fuse(runs, "pool")
    table = predictions(result.run_id)
    precision, recall, *_ = precision_recall_fscore_support(table["label"], table["prediction"])
    assert round(result.metrics["test/accuracy"], 3) == 0.933
    assert (precision.round(2).tolist(), recall.round(2).tolist()) == ([0.91, 0.96], [0.97, 0.90])
    assert result.tags["as_published"] == "true"


@pytest.mark.parametrize(
    ("rule", "expected"), [("hard", ["PD", "Control", "PD"]), ("soft", ["Control", "Control", "PD"])]
)
def test_each_of_a_persons_drawings_has_a_vote(rule, expected):
    spirals = drawings("spiral", [1, 1, 0, 1], [0.6, 0.6, 0.6, 0.7], subjects=[0, 0, 1, 2])
    waves = drawings("wave", [1, 0], [0.1, 0.2], subjects=[0, 1])
    table = predictions(fuse([stored_run(spirals), stored_run(waves)], rule).run_id)
    assert list(table["subject"]) == ["person0", "person1", "person2"]
    assert list(table["prediction"]) == expected


def test_a_fusion_that_would_leak_or_mislead_is_refused_and_leaves_no_run(cli):
    table = table_of([0, 1] * 4, [0.2, 0.8] * 4)
    first, second = table[:4], table[4:]
    run, twin = stored_run(first, train=second), stored_run(first, train=second)
    spiral = stored_run(drawings("spiral", [0, 1], [0.2, 0.8]))
    wave = drawings("wave", [0, 1] * 2, [0.2, 0.8] * 2)
    cases = [
        ([run, stored_run(second, train=first)], "trained or tuned on 4 test subjects"),
        ([run, stored_run(first, val=first, tags={"as_published": "true"})], "would leak"),
        ([spiral, stored_run(wave[2:], train=wave[:2])], "would leak"),
        ([run, stored_run(first[:2])], "different test samples"),
        ([run, stored_run(table_of([1, 0] * 2, [0.5] * 4))], "disagree on the labels of 4 samples"),
        ([run, stored_run(table_of([0, 1], [0, 1], classes=["a", "b"]), classes=["a", "b"])], "one task"),
        ([run, stored_run(first.drop(columns=["p_Control", "p_PD"]))], "Use the rule hard"),
        ([run, twin, "--rule", "pool"], "twice"),
        ([spiral, stored_run(wave), "--rule", "fuzzy"], "soft, hard or pool"),
        ([run, twin, "--rule", "mean"], "fuzzy, soft, hard, pool"),
        ([run, twin, "--top-k", "1"], "only with --rule fuzzy"),
    ]
    before = len(open_store().search())
    for arguments, cause in cases:
        assert cause in cli("fuse", *arguments, code=2).err
    assert len(open_store().search()) == before


def test_a_resume_key_finds_the_same_fusion_again_even_if_it_broke():
    runs = [stored_run(table_of([0, 1], scores)) for scores in ([0.2, 0.7], [0.4, 0.6])]
    first = fuse(runs, "soft", resume_key="key")
    assert fuse(runs, "soft", resume_key="key").metrics == first.metrics
    open_store().client.set_terminated(first.run_id, "KILLED")
    assert fuse(runs, "soft", resume_key="key").run_id == first.run_id
    assert [run.status for run in open_store().search()] == ["FINISHED"] * 3
    with pytest.raises(UserError, match="another fusion"):
        fuse(runs, "hard", resume_key="key")


@pytest.mark.slow
def test_the_fused_model_is_registered_and_repeats_the_fused_predictions(cli, scans):
    runs = [train(tiny.experiment(scans, "protocol.epochs=1", f"seed={seed}")).run_id for seed in (0, 1)]
    fused = cli("fuse", *runs, "--json").json["run_id"]
    # The members were copied and not loaded, and the model is the same as if they had been.
    copied, loaded = find_model(fused), Path("loaded")
    write_model(Model.load(copied.folder / CONTENT), copied.card, loaded)
    assert content_digest(loaded) == content_digest(copied.folder)
    assert requirements_of(loaded) == requirements_of(copied.folder)
    assert read_mlmodel(loaded)["metadata"] == read_mlmodel(copied.folder)["metadata"]
    assert "repeats its run's answers" in cli("register", fused, "fused", "--alias", "champion").out
    card = cli("models", "fused@champion").out
    assert "member-1/network.onnx" in card and "soft vote of its 2 members" in card
    assert "torch" not in requirements_of(find_model("fused@champion").folder)
    answers = load_model("fused@champion").predict(sorted(scans.rglob("*.png")))
    distances = np.subtract.outer(
        predictions(fused)["p_PD"].to_numpy(), pd.to_numeric(answers["p_PD"]).to_numpy()
    )
    assert np.abs(distances).min(axis=1).max() < 1e-6
