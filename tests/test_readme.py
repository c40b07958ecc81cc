"""The README's commands, in its order, with fewer subjects and a smaller network."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from pdlightning.config.experiment import experiment_schema
from pdlightning.config.loading import known_keys
from tests.conftest import REPOSITORY

SMALLER = {
    "synth": ["--subjects", "16"],
    "train": ["model.backbone=test_resnet", "protocol.epochs=2", "outputs.figures=false", "--json"],
    "ui": ["--help"],  # it never returns; tests/tracking/test_store.py starts it
}


@pytest.mark.slow
def test_its_commands_work(cli):
    readme = (REPOSITORY / "README.md").read_text()
    lines = [
        shlex.split(line, comments=True)[1:] for line in re.findall(r"^pdlightning [a-z]+\b.*", readme, re.M)
    ]
    assert "files" in cli("init").out
    run_id = None
    for line in lines:
        printed = cli(*(run_id if word == "RUN" else word for word in line), *SMALLER.get(line[0], ()))
        run_id = printed.json["run_id"] if line[0] == "train" else run_id
    assert set(pd.read_csv("answers.csv")["prediction"]) <= {"PD", "Non-PD"}
    assert run_id[:8] in Path("report.html").read_text()


@pytest.mark.slow
def test_the_demo_registers_the_better_protocol_by_validation(cli):
    smaller = ["--subjects", "16", "model.backbone=test_resnet", "protocol.epochs=2", "outputs.figures=false"]
    done = cli("demo", *smaller, "--json").json
    runs = [run["metrics"] for run in cli("runs", "--json").json if run["run_id"] in done["runs"]]
    assert len(runs) == 2 and done["metrics"]["best_val/accuracy"] == max(
        run["best_val/accuracy"] for run in runs
    )
    assert cli("models", "--json").json[0]["run_id"] == done["run_id"]
    assert done["prediction"]["path"].endswith(".dcm") and 0 <= done["prediction"]["p_PD"] <= 1
    assert Path(done["report"]).stat().st_size


def test_init_never_overwrites(cli):
    written = cli("init", "my work", "--json").json
    Path(written[0]).write_text("seed: 1")
    again = cli("init", "my work", "--json")
    assert again.json == [] and "Kept your" in again.err and Path(written[0]).read_text() == "seed: 1"


def test_the_docs_name_every_key_and_their_links_lead_somewhere():
    pages = {page: page.read_text() for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]}
    text = " ".join(pages.values())
    assert not [
        key for key in known_keys(experiment_schema()) if not re.search(rf"\b{key.split('.')[-1]}\b", text)
    ]
    for page, content in pages.items():
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", content):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name} links to {target}"
            if heading:
                titles = re.findall(r"^#+ (.*)", file.read_text(), re.M)
                assert heading in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
