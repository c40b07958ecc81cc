"""DurableLogger under a plain Trainer, on data and a module that know nothing of us."""

import math
import pickle
import signal
import sys
from argparse import Namespace
from pathlib import Path

import pytest
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import MLFlowLogger
from torch.utils.data import DataLoader

from pdlightning import DurableLogger
from pdlightning.tracking.store import open_store
from tests import forks
from tests.conftest import REPOSITORY
from tests.proxies import page

pytestmark = pytest.mark.filterwarnings("ignore:.*(workers|logging interval|exists and is not empty)")


class Line(LightningModule):
    def __init__(self, lr=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        self.log("step number", float(self.global_step))
        return (self.layer(batch) - batch).square().mean()

    def test_step(self, batch):
        self.log("test_score", 0.5)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


class AtStep(Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.step:
            self.action()


def data():
    return DataLoader(torch.linspace(0, 1, 8)[:, None], batch_size=2)


def trainer_for(logger, *callbacks, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    return Trainer(
        logger=logger, max_epochs=2, log_every_n_steps=1, callbacks=list(callbacks), **quiet, **options
    )


def steps_of(run_id, key="step number"):
    return sorted(point.value for point in open_store().client.get_metric_history(run_id, key))


def test_it_logs_what_the_stock_logger_does(tmp_path, monkeypatch):
    monkeypatch.setattr("mlflow.set_tracking_uri", lambda uri: None)  # the stock one changes the process
    store, found = open_store(), []
    for logger_class in (MLFlowLogger, DurableLogger):
        options = {"tags": {"team": "a"}, "prefix": "net", "log_model": True, "tracking_uri": store.uri}
        place = (tmp_path / logger_class.__name__).as_uri()
        logger = logger_class(logger_class.__name__, "named", artifact_location=place, **options)
        trainer, statuses = trainer_for(logger), []
        trainer.fit(Line(), data())
        statuses.append(store.run(logger.run_id).status)
        trainer.test(Line(), data(), verbose=False)
        logger.log_metrics({"top@1 (%)": 3.0}, 2)
        logger.experiment.log_text(logger.run_id, "é", "notes/a.txt")
        run = store.run(logger.run_id)
        assert run.artifact_uri.startswith(place) and run.experiment_id == logger.experiment_id
        assert (
            Path(trainer.checkpoint_callback.dirpath)
            == Path(run.experiment_id, run.id, "checkpoints").absolute()
        )
        files = store.files(run.id, ["."])
        history = {key: store.history(run.id, key) for key in run.metrics}
        found.append((statuses, run.status, run.name, run.tags["team"], run.params, history, files))
    assert found[1] == found[0] and len(files) == 4 and "net-top1 " in history


@pytest.mark.filterwarnings("ignore:The metric")
def test_odd_names_and_values_are_all_kept():
    logger = DurableLogger(save_dir="my logs", tags={"who?": 1})
    logger.log_hyperparams(Namespace(path=Path("a"), net={"act": torch.nn.ReLU(), 3: None}, text="x\0" * 300))
    logger.log_hyperparams({"path": "b", "rate %": 1})
    for value in (2.0, math.nan, 2.0, 1.0):
        logger.log_metrics(
            {"loss": torch.tensor(value), "loss!": 7, "/../x": True, "???": 1, "word": "no"}, 5
        )
    logger.finalize()
    store = open_store(uri="my logs")
    run = store.run(logger.run_id)
    assert logger.save_dir == str(Path("my logs").absolute()) and run.tags["who"] == "1"
    assert run.metrics == {"loss": 1.0, "loss_2": 7.0, "x": 1.0, "unnamed": 1.0}
    points = sorted(store.client.get_metric_history(run.id, "loss"), key=lambda point: point.timestamp)
    assert [(point.step, str(point.value)) for point in points] == [
        (5, v) for v in ("2.0", "nan", "2.0", "1.0")
    ]
    assert run.params.pop("text") == "x\\x00" * 300
    assert run.params == {
        "path": "a",
        "changed.1.path": "b",
        "net/act": "ReLU()",
        "net/3": "None",
        "rate ": "1",
    }


@pytest.mark.parametrize(("error", "status"), [(KeyError, "FAILED"), (KeyboardInterrupt, "KILLED")])
def test_the_status_is_true_at_each_stage(error, status):
    def stop():
        raise error

    logger, handler = DurableLogger(synchronous=True), signal.getsignal(signal.SIGINT)
    with pytest.raises((KeyError, SystemExit)):
        trainer_for(logger, AtStep(2, stop)).fit(Line(), data())
    signal.signal(signal.SIGINT, handler)  # Lightning ignores it from then on
    assert (open_store().run(logger.run_id).status, steps_of(logger.run_id)) == (status, [0, 1])

    seen, again = [], pickle.loads(pickle.dumps(logger))
    trainer_for(again, AtStep(2, lambda: seen.append(open_store().run(logger.run_id).status))).fit(
        Line(), data()
    )
    assert [*seen, *(run.status for run in open_store().search())] == ["RUNNING", "FINISHED"]


@pytest.mark.slow
def test_fit_and_test_in_an_outage_lose_nothing(proxy, cli, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    logger = DurableLogger(tracking_uri=proxy.uri, log_model="all")
    trainer = trainer_for(logger, AtStep(1, lambda: proxy.refuse(page(502))))
    trainer.fit(Line(), data())
    trainer.test(Line(lr=0.2), data(), verbose=False)
    logger.experiment.log_dict(logger.run_id, {"a": 1}, "a.json")
    proxy.open()
    assert cli("sync", "--json").json == {logger.run_id: "delivered"}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.uri)
    store = open_store()
    run = store.run(logger.run_id)
    assert (run.status, run.metrics["test_score"], steps_of(run.id)) == ("FINISHED", 0.5, list(range(8)))
    assert run.params == {"lr": "0.1", "changed.1.lr": "0.2"}
    assert [Path(file).name for file in store.files(run.id, ["."]) if file.endswith(("ckpt", "json"))] == [
        "a.json",
        "epoch=0-step=4.ckpt",
        "epoch=1-step=8.ckpt",
    ]


def script(code):
    start = (
        f"import os, sys\nsys.path.append({str(REPOSITORY)!r})\nfrom tests.tracking.test_durable import *\n"
    )
    return forks.run([sys.executable, "-c", start + code], capture_output=True, text=True)


@pytest.mark.slow
def test_after_a_kill_sync_delivers_the_points_and_the_checkpoint(cli):
    kill = "AtStep(6, lambda: os.kill(os.getpid(), signal.SIGKILL))"
    done = script(f"trainer_for(DurableLogger(log_model=True), {kill}).fit(Line(), data())")
    assert done.returncode == -signal.SIGKILL, done.stderr
    store = open_store()
    (run,) = store.search()
    assert cli("sync", "--json").json == {run.id: "delivered"}
    assert (store.run(run.id).status, steps_of(run.id)) == ("DIED", list(range(6)))
    assert store.files(run.id, ["."]) == ["epoch=0-step=4/epoch=0-step=4.ckpt"]


@pytest.mark.slow
def test_two_ranks_and_their_launcher_share_one_run():
    done = script(
        "logger = DurableLogger()\n"
        "logger.log_hyperparams({'before': 1})\n"
        "saver = ModelCheckpoint()\n"
        "trainer_for(logger, saver, devices=2, strategy='ddp_fork').fit(Line(), data())\n"
        "print(logger.run_id, saver.best_model_path)"
    )
    assert done.returncode == 0, done.stderr
    (run,) = open_store().search()
    run_id, best = done.stdout.split(maxsplit=1)
    assert (run.id, run.status, run.params) == (run_id, "FINISHED", {"before": "1", "lr": "0.1"})
    assert steps_of(run.id) == list(range(4)) and f"mlruns/{run.experiment_id}/{run.id}/checkpoints" in best
    assert not list(Path("mlruns/work").iterdir())


def test_a_copy_made_before_the_first_use_finds_the_same_run():
    logger = DurableLogger()
    copy = pickle.loads(pickle.dumps(logger))
    assert not Path("mlruns").exists()
    copy.log_metrics({"a": 1.0})
    copy.finalize()
    assert logger.run_id == copy.run_id and open_store().run(logger.run_id).status == "FINISHED"


def test_a_checkpoint_callback_keeps_its_own_folder():
    saver = ModelCheckpoint("saved", save_last=True)
    logger = DurableLogger(log_model=True)
    trainer_for(logger, saver).fit(Line(), data())
    assert Path("saved/last.ckpt").exists() and open_store().download(logger.run_id, "last/last.ckpt")
