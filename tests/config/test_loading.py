import pytest

from pdlightning.config.loading import load_experiment
from pdlightning.inference.errors import UserError

CLEAN = "data:\n  root: scans\nprotocol:\n  lr: 0.001\n  flip: false\n"


def load(tmp_path, content, *overrides):
    file = tmp_path / "expérience 1.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_experiment(file, overrides)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", "'0.001'").replace("false", "No"),
        "data.root: scans\nprotocol.lr: 1E-3\nprotocol: {flip: off}\ntracking:\n",
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(tmp_path, content):
    assert load(tmp_path, content) == load(tmp_path, CLEAN)


def test_a_file_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load(tmp_path, CLEAN) == load_experiment("~/expérience 1.yaml")


@pytest.mark.parametrize(
    ("content", "override", "message"),
    [
        (CLEAN, "protocol.epoch=3", "Unknown key protocol.epoch. Did you mean protocol.epochs"),
        (CLEAN, "protocol.early_stopping=5", "Did you mean protocol.patience"),
        (CLEAN, "EarlyStopping={monitor: loss}", "Did you mean protocol.patience"),
        (CLEAN, "trainer.max_epochs=5", "Did you mean protocol.epochs"),
        (CLEAN, "learning-rate=1", "Did you mean protocol.lr"),
        (CLEAN, "protocol.optimizer=sgd", "optimizer. The keys of protocol are: base, epochs,"),
        (CLEAN, "model.module=nets.Net", "Pass it from Python"),
        (CLEAN, "trainer.callbacks=[Timer]", "Pass it from Python"),
        (CLEAN, "lr=3", "Did you mean protocol.lr"),
        (CLEAN, "protocl.lr=3", "Unknown key protocl.lr. Did you mean protocol.lr"),
        (CLEAN, "protocol.lr=0,001", "protocol.lr is '0,001'"),
        (CLEAN, "protocol.lr=nan", "protocol.lr is 'nan'"),
        (CLEAN, "protocol=baseline", "such as protocol.base"),
        (CLEAN, "protocol.lr=", "protocol.lr is empty"),
        (CLEAN, "epochs", "Write key=value"),
        (CLEAN, "model.frozen=true", "needs pretrained weights"),
        (CLEAN, "model.backbone=hf-hub:someone/model", "model.backbone is"),
        ("seed: 1", "seed=2", "data.root is not set"),
        (CLEAN + "  lr: 2\n", "seed=2", "line 6: lr is set twice"),
        (CLEAN.replace("  lr", "\tlr"), "seed=2", "line 4.*not tabs"),
        ('data:\n  root: "C:\\scans"', "seed=2", "single quotes"),
        ("# é\n".encode("cp1252") + CLEAN.encode(), "seed=2", "Save it as UTF-8"),
        ("seed: !!python/object/apply:os.getpid []", "seed=2", "line 1"),
        ("", "seed=2", "holds no settings"),
        ("grid: {}", "seed=2", "pdlightning study"),
        pytest.param("#" * 300_000, "seed=2", "larger than 256 KB", id="large"),
        ("a: &a [*a, *a]", "seed=2", "more than 50,000 values"),
    ],
)
def test_a_mistake_names_its_cause(tmp_path, content, override, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, content, override)


def test_overrides_keep_text_as_text(tmp_path):
    overrides = ["data.root=007", "tracking.tags.site.code=no", "tracking.experiment=${oc.env:HOME}: a=b"]
    experiment = load(tmp_path, CLEAN, *overrides, "data.slices=[40, 41]")
    assert experiment.data.root == tmp_path / "007"
    assert experiment.data.slices == (40, 41)
    assert experiment.tracking.tags == {"site.code": "no"}
    assert experiment.tracking.experiment == "${oc.env:HOME}: a=b"


def test_a_protocol_field_switches_alone():
    full, changed = (
        load_experiment({"data.root": "."}, more).protocol for more in ([], ["protocol.flip=false"])
    )
    assert (full.flip, full.rotation, full.weight_decay, full.epochs, full.batch_size) == (
        True,
        10,
        1e-5,
        500,
        16,
    )
    assert changed == full.model_copy(update={"flip": False})


def test_the_stored_config_reads_back_the_same(tmp_path):
    experiment = load(
        tmp_path, CLEAN, "protocol.base=wave", "tracking.tags.a='null'", "model.backbone=xception"
    )
    assert experiment.model.backbone == "legacy_xception"
    assert load(tmp_path, experiment.to_yaml()) == experiment
