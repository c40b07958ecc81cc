import signal
from pathlib import Path
from urllib.parse import quote

import optuna
import pytest

from pdlightning.config.sweep import load_sweep
from pdlightning.studies.search import OptunaStudy, boundary_experiments, open_storage
from pdlightning.tracking.store import open_store
from tests.postgres import PASSWORD, postgres
from tests.servers import free_port
from tests.studies.helpers import TINY, checkpointed, stop
from tests.tiny import Command

SPACE = "space: {protocol.lr: {low: 1e-4, high: 1e-2, log: true}, protocol.flip: [true, false]}\n"


def write(text, scans="scans"):
    Path("sweep.yaml").write_text(f"{TINY}data.root: {scans}\n{text}")
    return Path("sweep.yaml")


def scored(runs):
    return [run.id for run in runs if any(name.startswith("test/") for name in run.metrics)]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("objective=test/accuracy", "validation data only"),
        ("objective=speed", "speed is no metric"),
        ("split.as_published=true", "the test set would choose"),
        ("split.folds=5", "test subjects would help"),
        ("split.repeats=2", "test subjects would help"),
        ("space.split.seed=[1,2]", "can't search split.seed"),
        ("space.protocol.lr={low: 1, high: 0.1}", "low below high"),
        ("space.protocol.lr={low: 0, high: 1, log: true}", "low above 0"),
        ("space.protocol.lr={min: 0, max: 1}", "Unknown key min"),
        ("space.protocol.lr=0.1", "a list or a range"),
        ("space.protocol.rotation={low: 0, high: 200}", "protocol.rotation is '200.0'"),
        ("space.protocol.lrr=[1,2]", "Did you mean protocol.lr?"),
        ("space.compression.latent=[4,8]", "no effect on the method cnn"),
        ("early_stopping=5", "Did you mean protocol.patience?"),
        ("protocol={lr: 1, flip: true}", "nothing to search"),
        ("trials=1000000", "trials is '1000000'"),
        ("storage=mysql://me:secret@localhost/db", "storage must be sqlite:///FILE or postgresql://"),
        ("storage=sweep.db", "storage must be sqlite:///FILE or postgresql://"),
        ("ray=auto", "can't share an SQLite file"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(cli, override, message):
    printed = cli("sweep", write(SPACE), override, code=2)
    assert message in printed.err and "secret" not in printed.err
    assert not Path("mlruns").exists()


@pytest.mark.parametrize("objective", [[], ["objective=val/auroc"]])
def test_a_method_without_probabilities_needs_another_objective_before_any_trial(cli, objective):
    Path("census.yaml").write_text("model.method: census\ndata.root: .\nspace: {census.keep: [4, 8]}")
    assert "Set objective=val/balanced_accuracy" in cli("sweep", "census.yaml", *objective, code=2).err
    assert not Path("mlruns").exists()


def test_a_database_that_is_down_is_named_without_its_password(cli):
    printed = cli("sweep", write(SPACE), f"storage=postgresql://me:secret@127.0.0.1:{free_port()}/db", code=2)
    assert "PostgreSQL at 127.0.0.1 can't be used" in printed.err and "secret" not in printed.err


def test_draws_have_the_keys_types_and_neither_change_nor_repeat_after_a_restart():
    more = ["space.protocol.batch_size={low: 2, high: 32}", "space.protocol.brightness=[[1,1],[0.5,1]]"]
    sweep = load_sweep(write(SPACE), more)

    example, verbosity = boundary_experiments(sweep)[0], optuna.logging.get_verbosity()

    def draw_after_a_restart(number):
        with open_storage(sweep) as storage:
            return OptunaStudy(sweep, storage, "parent").draw(number, example, None)

    first, second, again = map(draw_after_a_restart, [0, 1, 0])
    assert first == again and first["protocol.lr"] != second["protocol.lr"]
    assert isinstance(first["protocol.batch_size"], int) and len(first["protocol.brightness"]) == 2
    assert optuna.logging.get_verbosity() == verbosity == optuna.logging.INFO


@pytest.mark.slow
def test_bad_trials_are_pruned_and_only_the_best_on_validation_is_tested(cli, scans):
    space = "space: {protocol.lr: {low: 1e-5, high: 1, log: true}}\nstartup_trials: 2\nwarmup_epochs: 0\n"
    sweep = ["sweep", write(space, scans), "protocol.epochs=3", "workers=1"]
    result = cli(*sweep, "trials=6", "--json").json

    store = open_store()
    trials = store.children(result["run_id"])
    assert [(run.tags["cell"], run.status) for run in trials] == [
        (f"trial {n}", "FINISHED") for n in range(6)
    ]
    pruned = [run for run in trials if run.tags.get("pruned") == "true"]
    assert pruned and all(len(store.history(run.id, "val/loss")) < 3 for run in pruned)
    winner = min((run for run in trials if run not in pruned), key=lambda run: run.metrics["best_val/loss"])
    assert scored(trials) == [winner.id] == [result["winner"]]
    assert result["metrics"]["test/accuracy"] == store.run(result["run_id"]).metrics["test/accuracy"]
    assert result["values"]["protocol.lr"] == float(winner.params["protocol.lr"])
    for artifact in ("figures/history.png", "figures/importance.png", "tables/trials.csv", "winner.yaml"):
        assert store.download(result["run_id"], artifact)

    # As on another machine, with the same store and without Optuna's file.
    Path("mlruns/sweeps.db").unlink()
    assert cli(*sweep, "trials=6", "--json").json == result
    assert cli(*sweep, "trials=7").out.endswith(f"pdlightning report {result['run_id']}\n")
    assert len(store.children(result["run_id"])) == 7

    deleted = store.run(result["run_id"]).tags["model_run"]
    store.client.delete_run(deleted)
    after = cli(*sweep, "trials=7", "--json").json
    assert after["winner"] != deleted and [trial["state"] for trial in after["trials"]].count("deleted") == 1
    page = store.download(result["run_id"], "report/report.html").read_text()
    assert (
        f"the winner, {store.run(after['winner']).tags['cell']}, has" in page
        and "Deleted in the store" in page
    )


@pytest.mark.slow
def test_a_sweep_with_two_workers_continues_after_a_kill(cli, scans):
    store = open_store()
    sweep = ["sweep", write(SPACE, scans), "trials=3", "protocol.epochs=6", "workers=2", "--json"]
    with Command(".", *sweep) as command:
        broken = command.until(lambda: checkpointed(store, "trial 1"), pause=0.1)
        stop(command, signal.SIGKILL)
    assert store.run(broken.id).status == "DIED"
    result = cli(*sweep).json

    trials = store.children(broken.parent)
    assert sorted((run.tags["cell"], run.status) for run in trials) == [
        (f"trial {n}", "FINISHED") for n in range(3)
    ]
    assert result["runs"][1] == broken.id
    assert len({run.params["protocol.lr"] for run in trials}) == 3
    assert scored(trials) == [result["winner"]]


@pytest.mark.slow
def test_two_workers_share_postgresql_whose_password_is_never_stored(cli, scans):
    with postgres() as server:
        sweep = ["sweep", write(SPACE, scans), "trials=2", "workers=2", f"storage={server.url}", "--json"]
        result = cli(*sweep).json
        assert cli(*sweep).json == result

    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 2
    assert not Path("mlruns/sweeps.db").exists()
    stored = b"".join(file.read_bytes() for file in Path("mlruns").rglob("*") if file.is_file())
    assert PASSWORD.encode() not in stored and quote(PASSWORD, safe="").encode() not in stored


@pytest.mark.slow
def test_trials_may_use_ddp_and_be_pruned(cli, scans):
    # Both choices are tried, in order: the first sets the bar, and the second can't reach it.
    space = "space: {protocol.lr: [1e-3, 3]}\nstartup_trials: 1\nwarmup_epochs: 0\n"
    ddp = ["trainer.devices=2", "trainer.accelerator=cpu", "protocol.epochs=2", "workers=1"]
    result = cli("sweep", write(space, scans), *ddp, "--json").json
    trials = open_store().children(result["run_id"])
    assert [(run.status, run.params["trainer.devices"]) for run in trials] == [("FINISHED", "2")] * 2
    assert scored(trials) == [result["winner"]]
    assert [trial["state"] for trial in result["trials"]] == ["complete", "pruned"]
