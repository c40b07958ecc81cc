"""The README's commands, in its order, with fewer subjects and a smaller network."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from pdlightning import __version__
from pdlightning.config.experiment import experiment_schema
from pdlightning.config.loading import known_keys
from tests.conftest import REPOSITORY
from tests.test_clinical import QUICKLY

PAGES = {page: page.read_text() for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]}
SMALLER = {
    "synth": ["--subjects", "24"],
    "study": ["protocol.epochs=1", "split.by=null", "split.folds=null", *QUICKLY, "--json"],
    "train": ["model.backbone=test_resnet", "protocol.epochs=2", "outputs.figures=false", "--json"],
    "resume": ["protocol.epochs=3"],
    "ui": ["--help"],  # it never returns; tests/ui starts it
}


@pytest.mark.slow
def test_its_commands_work(cli):
    readme = (REPOSITORY / "README.md").read_text()
    lines = [
        shlex.split(line, comments=True)[1:] for line in re.findall(r"^pdlightning [a-z]+\b.*", readme, re.M)
    ]
    assert "files" in cli("init").out
    ids = {}
    for line in lines:
        smaller = () if "--dry-run" in line else SMALLER.get(line[0], ())
        printed = cli(*(ids.get(word, word) for word in line), *smaller)
        if "--json" in smaller:
            ids["RUN" if line[0] == "train" else "STUDY"] = printed.json["run_id"]
    assert len(pd.read_csv("ratios.csv").dropna(subset="putamen_left")) == 24
    answers = pd.read_csv("answers.csv")
    assert len(answers) == 6 and set(answers["prediction"]) <= {"PD", "Control"}
    assert ids["STUDY"][:8] in Path("report.html").read_text()


def test_init_never_overwrites(cli):
    written = cli("init", "my work", "--json").json
    Path(written[0]).write_text("seed: 1")
    again = cli("init", "my work", "--json")
    assert again.json == [] and "Kept your" in again.err and Path(written[0]).read_text() == "seed: 1"


def test_the_version_is_the_changelogs_newest(cli):
    assert cli("--version").out == f"pdlightning {__version__}\n"
    assert re.findall(r"^## (\S+)", (REPOSITORY / "CHANGELOG.md").read_text(), re.M)[0] == __version__


def test_the_list_of_commands_cuts_no_summary_short(cli):
    assert "...\n" not in cli("-h").out.partition("Commands:")[2]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("job.yaml --trainer.devices 2", "Write trainer.devices=VALUE"),
        ("job.yaml --data.root=scans", "Write data.root=scans"),
        ("job.yaml data.root=my scans", "put quotes around"),
        (".", "the dataset as data.root=FOLDER"),
        ("experiments/quickstart.yaml", "run `pdlightning init`"),
    ],
)
def test_a_first_try_is_told_what_to_type(cli, arguments, advice):
    Path("job.yaml").write_text("seed: 1")
    assert advice in cli("train", *arguments.split(), code=2).err


def documented_keys(text):
    """The keys that a page's tables name. Under a heading whose text names a section, they may omit it."""
    keys = set()
    for part in re.split(r"^#+ ", text, flags=re.M):
        rows = re.findall(r"^\|.*", part, re.M)
        keys.update(re.findall(r"`(\w+\.\w+)", " ".join(rows)))
        names = re.findall(r"`(\w+)`", " ".join(row.split("|")[1] for row in rows))
        introduction = part.partition("\n| ---")[0]
        keys.update(
            names,
            (f"{section}.{name}" for section in re.findall(r"`(\w+)[.`]", introduction) for name in names),
        )
    return keys


def test_a_word_that_only_occurs_does_not_document_a_key():
    page = "# A\n| Key under `ink.` |\n| --- |\n| `depth` | As `model.size`, in `epochs` |\n"
    page += "# B\nSet `data.kind`.\n# C\n| Key |\n| --- |\n| `data.root`, `seed` | `width` |"
    assert documented_keys(page) == {"ink.depth", "depth", "model.size", "data.root", "seed"}


def test_every_key_has_its_place_in_a_table_of_the_docs():
    documented = set().union(*map(documented_keys, PAGES.values()))
    keys = set(known_keys(experiment_schema()))
    sections = {key.rpartition(".")[0] for key in keys}
    assert keys - sections - documented == {"format"}  # which a run writes, and no user sets


def test_the_links_of_the_docs_lead_somewhere():
    for page, content in PAGES.items():
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", content):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name} links to {target}"
            if heading:
                titles = re.findall(r"^#+ (.*)", file.read_text(), re.M)
                assert heading in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
