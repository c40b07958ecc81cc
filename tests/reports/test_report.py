import csv
import io
import json
from datetime import date
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from pdlightning.evaluation.figures import picture_grid
from pdlightning.evaluation.metrics import score
from pdlightning.evaluation.predictions import by_subject
from pdlightning.inference.spreadsheet import from_csv
from pdlightning.reports import formats
from pdlightning.reports.findings import of_row
from pdlightning.reports.groups import groups_of
from pdlightning.reports.page import store_report
from pdlightning.reports.parts import Estimate, Table
from pdlightning.reports.paths import ReportedRun
from pdlightning.reports.plan import label_of
from pdlightning.reports.rows import ResultRow, rows_of
from pdlightning.reports.tables import results_table
from pdlightning.tracking.logger import start_run
from pdlightning.tracking.store import open_store
from pdlightning.tracking.stored_run import StoredRun
from tests.browser import PHONE, open_page
from tests.predictions import CLASSES, binormal, from_counts, table_of
from tests.stored_runs import stored_parent, stored_run

HOSTILE = ["<script>", "a_b%", "=1+1"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]


def report(cli, run_id):
    cli("report", run_id[:8], "-o", "out/page.html")
    return Page(Path("out/page.html").read_text(encoding="utf-8"))


def table_file(name):
    (file,) = Path("out/page-tables").glob(f"{name}.csv")
    return file


def cell(study, label, table, seed=0, tags=None, **options):
    tags = {"cell": label, "seed": str(seed), "task": "pd-vs-control"} | (tags or {})
    return stored_run(table, f"{label}, seed {seed}", parent=study, tags=tags, **options)


def stored_study(tags=None, **file):
    with start_run(open_store(), "tests", "study", tags={"kind": "study"} | (tags or {})) as run:
        run.log_text("study.yaml", json.dumps({"name": "study", "base": {}} | file))
        return run.run_id


def test_a_table_in_each_format():
    frame = pd.DataFrame(
        {
            "a_b%": ["=1+1", "<script>", "[x](y) | *z*\n\\input{f}"],
            "Accuracy": [Estimate(0.91234, (0.8, 0.95)), Estimate(1.0, None), Estimate(np.nan, None)],
            "p": [0.0001, 0.25, None],
        }
    )
    table = Table("$5 & more", frame, caveats=("as published",))

    assert list(csv.reader(io.StringIO(formats.as_csv(table))))[:3] == [
        ["a_b%", "Accuracy", "Accuracy low", "Accuracy high", "p", "Marks"],
        ["'=1+1", "0.91234", "0.8", "0.95", "0.0001", "as published"],
        ["<script>", "1.0", "", "", "0.25", "as published"],
    ]
    rendered = Page(MarkdownIt("commonmark").enable("table").render(formats.as_markdown(table)))
    assert {tag for tag, _ in rendered.elements} == {
        "p",
        "strong",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    expected = {
        "$5 & more (as published)",
        *HOSTILE,
        "[x](y) | *z* \\input{f}",
        "0.912 [0.800, 0.950]",
        "< 0.001",
    }
    assert expected <= set(rendered.texts)
    latex = formats.as_latex(table)
    assert r"\caption{\$5 \& more (as published).}" in latex
    assert r"a\_b\% & Accuracy & p \\" in latex
    assert r"\textless{}script\textgreater{} & 1.000 [n/a] & 0.250 \\" in latex
    assert r"{[}x{]}(y) \textbar{} {*}z{*} \textbackslash{}input\{f\} & -- & -- \\" in latex


def test_the_report_of_a_run_stands_alone_is_stored_and_keeps_names_as_text(cli):
    probabilities = np.random.default_rng(0).dirichlet([1] * 3, 30)
    run = stored_run(
        table_of(np.arange(30) % 3, probabilities, classes=HOSTILE),
        "<script>alert(1)</script>",
        classes=HOSTILE,
        tags={"as_published": "true"},
        tables={"per_class": pd.DataFrame({"class": HOSTILE, "=count": [1, 2, 3]})},
        figures={"own_view": lambda: picture_grid([np.eye(4)], ["x"], "A method's figure")},
    )
    page = report(cli, run)

    assert not page.all("script") and not page.all("link")
    assert all(image["src"].startswith("data:image/") for image in page.all("img"))
    assert all(link["href"].startswith("#") for link in page.all("a"))
    assert [image["alt"] for image in page.all("img")][::4] == ["ROC curve", "Own view"]
    assert {"<script>alert(1)</script>", *HOSTILE} <= set(page.texts)
    assert table_file("per-class").read_text().splitlines()[::3] == [
        "class,'=count,Marks",
        "'=1+1,3,as published",
    ]
    assert all(
        "as published" in file.read_text(encoding="utf-8") for file in Path("out/page-tables").iterdir()
    )
    assert (
        from_csv(table_file("headline"))["Accuracy"][0] == score(np.arange(30) % 3, probabilities)["accuracy"]
    )
    stored = open_store().download(run, "report")
    assert (stored / "report.html").read_bytes() == Path("out/page.html").read_bytes()
    assert len(list((stored / "tables").iterdir())) == len(list(Path("out/page-tables").iterdir()))


@pytest.mark.slow
def test_the_report_of_a_crossed_study(cli):
    labels = [
        f"{protocol}, {backbone}"
        for protocol in ("baseline", "optimized")
        for backbone in ("vgg16", "xception")
    ]
    grid = {"protocol.base": ["baseline", "optimized"], "model.backbone": ["vgg16", "xception"]}
    study, random = stored_study(grid=grid, seeds=[0, 1]), np.random.default_rng(0)
    accuracies = {label: [] for label in labels}
    for seed in (0, 1):
        for label in labels[::-1]:
            protocol, backbone = label.split(", ")
            truth, scores, _ = binormal(random, 30, 40, 3 if protocol == "optimized" else 0.5)
            if label == labels[0]:
                scores = 0.5 + scores / 2
            params = {
                "protocol.base": protocol,
                "model.backbone": backbone.replace("xception", "legacy_xception"),
            }
            cell(
                study,
                label,
                table_of(truth, scores),
                seed,
                {"phantom": "true"},
                params=params,
                curve=(0.6, 0.8),
            )
            accuracies[label].append(score(truth, scores)["accuracy"])
    with pytest.raises(KeyError), start_run(open_store(), "tests", "broken cell", parent=study):
        raise KeyError
    page = report(cli, study)

    baseline = from_csv(table_file("pd-vs-control-baseline"))
    assert list(baseline["Model"]) == ["vgg16", "xception"]
    assert list(baseline["Accuracy"]) == pytest.approx([np.mean(accuracies[label]) for label in labels[:2]])
    assert list(baseline["Samples"]) == [70, 70]
    assert list(baseline["Marks"]) == ["phantom data, answers one class", "phantom data"]
    differences = from_csv(table_file("differences-between-protocols-*"))
    assert list(differences["Minus"]) == labels[:2]
    assert (differences["Accuracy low"] > 0).all() and (differences["p (accuracy)"] < 0.01).all()
    assert list(differences["Marks"]) == ["phantom data, answers one class", "phantom data"]
    backbones = from_csv(table_file("differences-between-backbones-*"))
    assert list(zip(backbones["Minus"], backbones["Model"], strict=True)) == [
        tuple(labels[:2]),
        tuple(labels[2:]),
    ]
    means = [np.mean(accuracies[label]) for label in labels]
    assert list(backbones["Accuracy"]) == pytest.approx([means[1] - means[0], means[3] - means[2]])
    shares = from_csv(table_file("shares-of-variance-*")).set_index("Metric").loc["Accuracy"]
    assert shares["Protocol"] > 0.9
    assert shares[["Protocol", "Architecture", "Interaction", "Seed"]].sum() == pytest.approx(1)
    drawn = [image["alt"].split()[0] for image in page.all("img")]
    assert drawn == ["ROC", "Validation", "Learning", "Confusion", "Reliability", "Confidence"]
    assert "for lack of a test result: 1 of this study's 9 runs" in page.text
    assert "Paper:" not in page.text
    assert "2 backbones (vgg16; xception) under 2 protocols (baseline; optimized)" in page.text

    with open_page(Path("out/page.html"), PHONE) as shown:
        assert shown.evaluate("document.documentElement.scrollWidth") == PHONE[0]
        assert "AUROC" in shown.inner_text(".finding") and shown.locator(".finding").bounding_box()["y"] < 400
        line = shown.locator(".line", has_text=labels[-1])
        assert f"Accuracy\n{means[-1]:.3f}" in line.inner_text()
        assert line.locator(".track").first.bounding_box()["width"] > 150
        table = shown.locator(".table", has_text="Differences between backbones").locator(".scroll")
        assert table.evaluate("box => { box.scrollLeft = 5000; return box.scrollLeft }") > 100
        name, number = (table.locator(part).last.bounding_box() for part in ("th", "td"))
        assert name["x"] >= 0 and name["x"] + name["width"] <= number["x"] < PHONE[0]


@pytest.mark.parametrize(
    ("file", "labels", "expected"),
    [
        (
            {
                "cells": {"flip, rotate": {}, "flip": {}},
                "grid": {"model.backbone": ["vgg16", "resnet50"]},
                "fusions": {"vote, soft": {"rule": "soft", "over": "model.backbone"}},
            },
            [f"{cell}, {name}" for cell in ("flip, rotate", "flip") for name in ("vgg16", "resnet50")]
            + ["flip, rotate, vote, soft", "flip, vgg16, shuffled labels"],
            {
                "flip, rotate": ["vgg16", "resnet50", "vote, soft"],
                "flip": ["vgg16", "resnet50", "vgg16, shuffled labels"],
            },
        ),
        (
            {"cells": {"vgg16": {}, "resnet50": {}}, "grid": {"model.weights": ["a, b", "a, c"]}},
            [f"{name}, {value}" for name in ("vgg16", "resnet50") for value in ("a, b", "a, c")],
            {"weights 1": ["vgg16", "resnet50"], "weights 2": ["vgg16", "resnet50"]},
        ),
    ],
    ids=["names", "values"],
)
def test_rows_are_arranged_by_the_stored_grid_whatever_commas_their_labels_have(file, labels, expected):
    study, store = stored_study(**file), open_store()
    for label in labels:
        tags = {"cell": label, "classes": '["Control", "PD"]', "kind": "fusion" if "vote" in label else "run"}
        tags |= {"control": "shuffled-labels"} if "shuffled" in label else {}
        params = {"model.backbone": "vgg16" if "vgg16" in label else "resnet50"}
        with start_run(store, "tests", label, params=params, tags=tags, parent=study) as logger:
            logger.log_results({"test/accuracy": 1.0})
            logger.log_table("predictions/test.csv", table_of(*from_counts(1, 0, 0, 1)))

    (group,) = groups_of(rows_of(ReportedRun.of(store, store.run(study))))
    arranged = group.by_protocol().items()
    assert {label_of(key): [group.label(row, key) for row in rows] for key, rows in arranged} == expected


def test_a_page_opens_with_the_result_and_shows_the_specificity_that_the_accuracy_hides(cli):
    page = report(cli, stored_run(table_of(*from_counts(14, 0, 1, 1))))
    opening = page.text[: page.text.index("All metrics")]
    assert (
        "sensitivity 1.000 [0.785, 1.000] and specificity 0.500 [0.095, 0.905] on 16 test subjects" in opening
    )
    assert (
        "accuracy is 0.938 [0.717, 0.989], and always answering the most common class would give 0.875"
        in opening
    )
    assert "16 samples (2 Control, 14 PD) from 16 subjects, held out from training" in opening
    assert "too few to tell" in opening and str(date.today()) in opening
    assert from_csv(table_file("headline")).loc[0, ["Sensitivity", "Specificity"]].tolist() == [1, 0.5]


@pytest.mark.slow
def test_a_deleted_run_is_named_and_changes_no_other_comparison(cli):
    cells = {"a": {}, "b": {"protocol.base": "baseline"}, "c": {"model.weights": "/home/me/c.pt"}}
    fusions = {"vote": {"rule": "soft", "members": ["b", "c"]}}
    study, random = stored_study(cells=cells, fusions=fusions), np.random.default_rng(3)
    open_store().client.log_param(study, "outputs.figures", "false")
    usual = {"protocol.base": "optimized", "protocol.flip": True, "protocol.lr": 0.1}
    params = {
        "a": usual | {"resume.1.protocol.epochs": 9},
        "b": usual | {"protocol.base": "baseline", "protocol.flip": False},
        "c": usual | cells["c"],
        "vote": {},
    }
    runs = {
        label: cell(study, label, table_of(*binormal(random, 20, 20, distance)), params=params[label])
        for label, distance in {"a": 0, "b": 2, "c": 1, "vote": 3}.items()
    }

    def stored(name):
        return open_store().table(study, f"report/tables/{name}-pd-vs-control.csv")

    result, sure = store_report(study)
    assert "“vote” has AUROC" in result and "its figures are optimistic" in result
    assert " of 5. In the largest" in sure and "“vote” beats “a”" in sure
    assert open_store().table(study, "report/tables/settings-that-vary.csv").to_numpy().tolist() == [
        ["a", "protocol.base=optimized, protocol.flip=true"],
        ["b", "protocol.base=baseline, protocol.flip=false"],
        ["c", "protocol.base=optimized, model.weights=(a path), protocol.flip=true"],
        ["vote", "A fusion by the soft rule of: b; c"],
        ["a, seed 0", "Resumed with protocol.epochs=9"],
    ]
    before, gains = stored("differences").set_index("Model"), stored("gain-of-a-fusion-over-its-members")
    assert list(before["Minus"]) == ["a"] * 3 and list(gains["Minus"]) == ["b", "c"]

    open_store().client.delete_run(runs["c"])
    store_report(study)
    pd.testing.assert_frame_equal(stored("differences").set_index("Model"), before.drop("c"))
    open_store().client.delete_run(runs["a"])
    page = report(cli, study)
    assert "2 of this study's 4 runs. Deleted in the store: a, seed 0; c, seed 0." in page.text
    assert stored("differences") is None and list(stored("gain-of-a-fusion-over-its-members")["Minus"]) == [
        "b"
    ]


def test_a_fusion_of_spirals_and_waves_is_paired_with_its_members_by_subject():
    cells, random = {kind: {"data.kind": kind} for kind in ("spiral", "wave")}, np.random.default_rng(4)
    study = stored_study({"headline": "vote"}, cells=cells, fusions={"vote": {"rule": "soft"}})
    open_store().client.log_param(study, "outputs.figures", "false")
    tables = {kind: table_of(*binormal(random, 15, 15, 1)) for kind in cells}
    tables = {kind: table.assign(sample=table["sample"] + kind) for kind, table in tables.items()}
    tables["vote"] = by_subject(pd.concat(tables.values(), ignore_index=True), CLASSES)
    for label, table in tables.items():
        cell(study, label, table)
    store_report(study)
    gains = open_store().table(study, "report/tables/gain-of-a-fusion-over-its-members-pd-vs-control.csv")
    right = {label: (table["label"] == table["prediction"]).mean() for label, table in tables.items()}
    assert list(gains["Accuracy"]) == pytest.approx([right["vote"] - right[kind] for kind in cells])


def test_a_study_whose_list_of_rows_was_cut_off_is_read_from_its_file():
    grid = {f"protocol.{key}": list(range(1, 6)) for key in ("rotation", "shear", "epochs")}
    study = stored_study({"rows": '["rotation=1, shear=1, epochs=1", "rotat'}, grid=grid)
    cell(study, "rotation=5, shear=5, epochs=5", table_of(*from_counts(5, 1, 1, 5)))
    store = open_store()
    rows = rows_of(ReportedRun.of(store, store.run(study)))
    assert [len(row.runs) for row in rows] == [0] * 124 + [1]
    store.client.log_param(study, "outputs.figures", "false")
    store_report(study)
    assert (
        "124 of this study's 125 runs" in Page(store.download(study, "report/report.html").read_text()).text
    )


def test_a_control_that_beats_chance_suggests_a_leak(cli):
    study, random = stored_parent(), np.random.default_rng(1)
    for label, distance in {"honest, shuffled labels": 0, "leaky, shuffled labels": 3}.items():
        for seed in range(3):
            cell(
                study,
                label,
                table_of(*binormal(random, 20, 20, distance)),
                seed,
                {"control": "shuffled-labels"},
            )
    page = report(cli, study)

    controls = from_csv(table_file("shuffled-label-controls"))
    assert list(controls["Verdict"]) == ["no sign of a leak", "suggests a leak"]
    assert controls["p (Holm)"][1] == pytest.approx(2 * controls["p"][1])
    assert "suggests a leak: leaky, shuffled labels." in page.text


def test_the_papers_row_stands_beside_ours_only_on_its_dataset():
    store, params = open_store(), {"model.backbone": "vgg16.tv_in1k", "protocol.base": "baseline"}

    def quoted(others, patients, **tags):
        cohort = table_of(*from_counts(patients, 0, 0, others))
        run = stored_run(cohort[::20], train=cohort.drop(cohort.index[::20]), tags=tags, params=params)
        frame = results_table("Results", rows_of(StoredRun(store, store.run(run)))).frame
        return frame[["Model", "Accuracy", "Precision (weighted)"]][1:].to_numpy().tolist()

    assert quoted(375, 1153) == [["Paper: VGG16, baseline (Table 9)", 0.760, 0.578]]
    assert quoted(79, 1150) == [["Paper: VGG16, baseline (Table 11)", 0.938, 0.879]]
    assert quoted(213, 432) == [["Paper: VGG16, baseline (Table 4)", 0.9767, 0.9783]]
    assert quoted(213, 432, phantom="true") == quoted(213, 432, control="shuffled-labels") == []
    assert quoted(300, 432) == []


@pytest.mark.slow
def test_the_reports_of_a_fusion_and_of_a_sweep_through_a_server(cli, server):
    sweep, random = stored_parent("sweep", kind="sweep"), np.random.default_rng(2)
    winner, other = (table_of(*binormal(random, 20, 20, 1)) for _ in range(2))
    runs = [cell(sweep, "trial 0", winner), stored_run(other)]
    cell(sweep, "trial 1", None, val=table_of(*binormal(random, 5, 5, 1)))
    latest = cell(
        sweep,
        "trial 2",
        other,
        tags={"cell_values": '{"protocol.lr": 0}'},
        params={"protocol.lr": 0.00123456789},
    )
    store = open_store()
    store.client.set_tag(sweep, "model_run", latest)
    page = report(cli, sweep)
    assert "Result of the winner, trial 2" in page.texts and "trial 1" not in page.text
    assert "3 trials, by their validation cross-entropy. The winner has protocol.lr=0.00123." in page.text
    assert page.text.index("the winner, trial 2, has AUROC") < page.text.index("trial 0")
    assert list(from_csv(table_file("superseded-trials"))["Model"]) == ["trial 0"]
    store.client.delete_run(latest)
    assert "The winner's run was deleted" in report(cli, sweep).text
    assert not store.download(sweep, "report/tables/headline.csv")

    report(cli, cli("fuse", *runs, "--name", "both", "--json").json["run_id"])
    accuracies = from_csv(table_file("members-and-their-fusion"))["Accuracy"]
    gains = from_csv(table_file("gain-over-each-member"))
    assert list(gains["Model"]) == ["both", "both"]
    assert list(gains["Accuracy"]) == pytest.approx(list(accuracies[2] - accuracies[:2]))


def test_a_run_without_results_gets_a_page_that_says_so_and_a_wrong_name_loses_nothing(cli):
    run = stored_run(None, val=table_of(*from_counts(5, 1, 1, 5)))
    assert "has not scored its test set" in report(cli, run).text
    Path("labels.csv").write_text("kept")
    assert "ends in .html" in cli("report", run, "-o", "labels.csv", code=2).err
    assert Path("labels.csv").read_text() == "kept"
    assert cli("report", run, "--json").json["report"] == f"report-{run[:8]}.html"


@pytest.mark.parametrize(("sites", "is_by_site"), [("AABB", True), ("AAAA", False), ("ABAB", False)])
def test_the_opening_says_that_sites_were_left_out_only_if_they_were(sites, is_by_site):
    table = table_of([0, 1] * 2, [0.2, 0.8] * 2).assign(fold=[0, 0, 1, 1], site=list(sites))
    store = open_store()
    run = store.run(stored_run(table, params={"split.by": "hospital"}))
    said = of_row(ResultRow("run", [StoredRun(store, run)]), "it").on_whom
    assert ("Each hospital was tested" if is_by_site else "cross-validation in 2 folds") in said
