"""The commands as functions."""

import gc
import pickle
import re
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command

import pdlightning
from pdlightning.cli.main import app
from pdlightning.cli.output import print_result
from pdlightning.tracking.store import open_store
from pdlightning.training.finalize import RunResult
from tests import forks
from tests.conftest import REPOSITORY
from tests.predictions import from_counts, table_of
from tests.stored_runs import stored_run

PAGE = (REPOSITORY / "docs" / "python.md").read_text()


@pytest.mark.parametrize("command", get_command(app).commands)
def test_every_command_has_its_function_and_calls_it(cli, monkeypatch, command):
    name = command.replace("-", "_")
    assert callable(getattr(pdlightning, name)) and name in dir(pdlightning) and f"`{name}`" in PAGE

    def called(*arguments, **options):
        raise pdlightning.UserError("the function was called")

    monkeypatch.setattr(import_module(f"pdlightning.{pdlightning._PUBLIC[name]}"), name, called)
    Path("x").write_text("data.root: .")
    required = [each for each in get_command(app).commands[command].params if each.required]
    assert "the function was called" in cli(command, *["x"] * len(required), code=2).err


@pytest.mark.slow
def test_the_examples_run_as_a_script_without_a_main_guard():
    checks = "assert len(study.table) == 2 and len(answers) == 30 and page.exists() and __file__"
    Path("script.py").write_text("\n".join([*re.findall(r"```python\n(.*?)```", PAGE, re.S), checks]))
    with Path("out").open("w") as out:
        assert forks.fresh([sys.executable, "script.py"], stdout=out).wait() == 0
    assert "Did you mean protocol.patience?" in Path("out").read_text()
    assert len(open_store().search("tags.kind = 'study'")) == 1


def test_a_function_collects_garbage_rarely_and_only_while_it_runs(monkeypatch):
    assert pickle.loads(pickle.dumps(pdlightning.init)) is pdlightning.init
    monkeypatch.setattr("pdlightning.config.shipped.init", lambda: gc.get_threshold()[0])
    before = gc.get_threshold()
    gc.set_threshold(700)
    try:
        assert pdlightning.init() > 700 == gc.get_threshold()[0]
    finally:
        gc.set_threshold(*before)


def test_inspect_gives_the_audit_and_a_table(scans, cli):
    audit = pdlightning.inspect(str(scans), mapping="files.csv")
    assert audit["samples"] == 37 and f"{audit}\n" == cli("inspect", scans).out
    assert list(audit.table["path"]) == list(pd.read_csv("files.csv")["path"])


@pytest.mark.parametrize(
    ("counts", "tags", "hint"),
    [
        ((9, 1, 1, 9), {}, "Next: pdlightning register"),
        ((5, 5, 5, 5), {}, "This model does no better than guessing. Next: pdlightning report"),
        ((18, 0, 2, 0), {}, "Next: pdlightning report"),  # one class for all, though its AUROC may be high
        ((9, 1, 1, 9), {"control": "shuffled-labels"}, "Next: pdlightning report"),
    ],
)
def test_only_a_model_that_has_shown_something_is_offered_for_registering(capsys, counts, tags, hint):
    run, store = stored_run(table_of(*from_counts(*counts)), tags=tags), open_store()
    print_result(RunResult.stored(store, store.run(run)), as_json=False)
    assert capsys.readouterr().out.splitlines()[-1].startswith(hint)
