"""What a team leaves in a store, and a new user's way through it in MLflow's UI."""

import re
import signal
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect

import pdlightning
from pdlightning.tracking.links import run_route
from pdlightning.tracking.notes import NOTE
from pdlightning.tracking.store import open_store
from tests import tiny
from tests.browser import DESKTOP, resize
from tests.studies.helpers import CLASSICAL

EXPERIMENT = "tracking.experiment=team"
ODD_LABEL = "<b>wide</b> *pca* | [x](y) @me :smile: www.example.org"
TYPED = "Ask about the **second** scanner."
expect.set_options(timeout=120_000)  # for a busy machine


def fill_store(cli, scans):
    """Makes a study with a control, a registered run that has gone on, and a killed run."""
    study = yaml.safe_load(f"{{{CLASSICAL}, outputs.figures: false, headline: narrow}}")
    study["cells"] = {"narrow": {}, ODD_LABEL: {"compression.latent": 4}}
    Path("pca.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    settings = [f"data.root={scans}", EXPERIMENT]
    studied = cli("study", "pca.yaml", *settings, "controls.permutations=1", "workers=1", "--json")
    assert studied.err.count("Warning: subjects unverified") == 1

    train = ["train", tiny.QUICKSTART, *tiny.TINY, *settings]
    trained = cli(*train, "protocol.epochs=2", "tracking.name=network", "--json")
    network, store = trained.json["run_id"], open_store()
    cli("register", network, "dat", "--alias", "champion")
    store.client.set_tag(network, NOTE, TYPED)
    cli("resume", network, "protocol.epochs=3")

    with tiny.Command(".", *train, "protocol.epochs=900", "tracking.name=killed") as command:
        killed = command.run_id()
        command.until(lambda: list(Path("mlruns").rglob(f"{killed}/**/last.ckpt")), pause=0.2)
        command.process.send_signal(signal.SIGKILL)
    left = store.client.get_run(killed)
    assert left.info.status == "RUNNING" and f"pdlightning resume {killed}" in left.data.tags[NOTE]
    links = {"link": link_in(trained.err, "Its experiment"), "study link": link_in(studied.err, "Its result")}
    return links | {"study": studied.json["run_id"], "network": network, "killed": killed}


def link_in(printed, subject):
    return re.search(rf"{subject}.* (http\S+)", printed)[1]


def listed(page):
    """Returns the list's rows from the top, each as its cells' texts by column."""
    page.locator(".ag-row").first.wait_for()
    script = """cells => cells.map(cell => [
        Number(cell.closest('.ag-row').getAttribute('row-index')),
        cell.getAttribute('col-id'),
        (cell.querySelector('a') ?? cell).innerText,
    ])"""
    rows = {}
    for index, column, text in page.eval_on_selector_all(".ag-row .ag-cell", script):
        rows.setdefault(index, {})[column.partition("`")[2].rstrip("`")] = text.strip()
    return [rows[index] for index in sorted(rows)]


def go(page, route):
    page.goto(page.url.partition("#")[0] + route)


def description(page):
    return page.locator('[data-testid="note-editor-preview-content"]')


def check_view(page):
    """The page is at the link that `train` printed."""
    expect(page.locator(".ag-header-cell", has_text="test/auroc_high")).to_be_in_viewport(ratio=0.9)
    resize(page, (3600, 900))  # the list draws only the columns in sight
    expect(page.locator(".ag-cell", has_text="phantoms").first).to_be_visible()
    rows, stored = listed(page), pdlightning.runs("team").set_index("name")
    by_name = {row["Run Name"]: row for row in rows}
    assert by_name.keys() == set(stored.index)  # children too, without a click
    scores = [float(row["test/auroc"]) for row in rows if row["test/auroc"] != "-"]
    assert scores == pytest.approx(sorted(stored["test/auroc"].dropna(), reverse=True))
    for key in ("auroc_low", "auroc_high", "accuracy", "accuracy_low", "subjects", "majority_baseline"):
        assert float(by_name["network"][f"test/{key}"]) == pytest.approx(stored[f"test/{key}"]["network"])
    assert by_name["pca, narrow, seed 0"]["compression.latent"] == "2"
    assert by_name["network"]["Dataset"].startswith("phantoms")
    caveats = {name: row["pdlightning.caveats"] for name, row in by_name.items()}
    assert caveats["[shuffled] pca, narrow, seed 0"].startswith("shuffled labels")
    assert re.match(r"Died after [1-9]\d* of 900 epochs", caveats["killed"])
    assert caveats["network"].startswith("phantom data")

    resize(page, DESKTOP)
    page.goto(f"{page.url}&compareRunsMode=CHART")
    for title in ("val/auroc", "val/ece"):
        card = page.locator('[data-testid="experiment-view-compare-runs-card"]', has_text=title).first
        expect(card.locator(".scatterlayer .js-line").first).to_be_attached()
        expect(card).to_be_in_viewport()
    go(page, page.get_by_role("link", name="Unfinished runs").get_attribute("href"))
    expect(page.locator(".ag-row a[href*='/runs/']")).to_have_text(["killed"])
    return by_name


def check_study(page, ids):
    go(page, "#" + ids["study link"].partition("#")[2])
    shown, study = description(page), open_store().run(ids["study"])
    bounds = (study.metrics[f"test/auroc{end}"] for end in ("", "_low", "_high"))
    interval = "{:.3f} [{:.3f}, {:.3f}]".format(*bounds)
    expect(shown.locator("tbody tr").first).to_contain_text(interval)
    expect(shown.locator("p").first).to_contain_text(
        re.compile(rf"Phantom data.*narrow.*{re.escape(interval)}")
    )
    assert shown.locator("tbody a").all_inner_texts() == ["narrow", ODD_LABEL, "narrow, shuffled labels"]
    assert not shown.locator("b, em, img").count()
    row, report = (shown.locator(link).first.get_attribute("href") for link in ("tbody a", "p a"))
    assert study.tags["model_run"] in row and "seed" not in study.params
    go(page, report)
    expect(page.frame_locator("iframe").locator("h1")).to_contain_text("pca")


def check_killed_run(page, ids):
    go(page, run_route(open_store().run(ids["killed"])))
    expect(description(page)).to_contain_text(re.compile(r"Died after \d+ of 900 epochs"))
    expect(description(page).locator("code")).to_have_text(f"pdlightning resume {ids['killed']}")
    expect(page.get_by_text("Killed", exact=True)).to_be_visible()


def check_champion(page, ids):
    store, shown = open_store(), description(page)
    run = store.run(ids["network"])
    go(page, run_route(run))
    expect(shown).to_contain_text("These results are of its new model, not of dat, version 1.")
    expect(shown).to_contain_text(TYPED.replace("*", ""))
    go(page, shown.locator("a").get_attribute("href"))
    expect(shown).to_contain_text("Model card")

    model = store.client.get_model_version_by_alias("dat", "champion").source.removeprefix("models:/")
    go(page, f"#/experiments/{run.experiment_id}/models/{model}?workflowType=machine_learning")
    expect(page.locator("a[href*='/models/dat/versions/1']").first).to_be_visible()
    expect(page.get_by_text("Model card").first).to_be_attached()
    expect(page.get_by_text("Not registered")).to_have_count(0)


def check_way_from_list(page):
    page.get_by_role("link", name="team", exact=True).click()
    expect(page.locator(".ag-row", has_text="network").first).to_be_visible()
    expect(page.get_by_role("link", name="Results, best first")).to_be_visible()


def check_all(page, ids):
    """Returns the list's rows by name."""
    rows = check_view(page)
    for check in (check_study, check_killed_run, check_champion):
        check(page, ids)
    return rows
