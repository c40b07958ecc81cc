"""Clinical scans from their folder to a result by site."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from pdlightning import ImageDataModule, UserError, load_experiment, load_model
from pdlightning.config.protocol import ProtocolConfig
from pdlightning.data.augment import augment, fixed_copy_params, random_params
from pdlightning.inference.dat.align import align
from pdlightning.inference.errors import InputError
from pdlightning.inference.io import Scan, read_scan
from pdlightning.inference.preprocess import Preprocessing, preprocess
from pdlightning.phantoms import synth
from pdlightning.tracking.store import open_store

SLAB = Preprocessing("slab", 64, align=True)
QUICKLY = ["sbr.inner_folds=2", "outputs.figures=false", "controls.permutations=0"]


@pytest.fixture(scope="module")
def hospitals(built_once):
    return built_once("hospitals", lambda folder: synth("clinical", folder / "scans", subjects=24)) / "scans"


@pytest.mark.slow
def test_the_demo_tests_each_site_on_models_that_have_not_seen_it(cli, hospitals):
    Path("pdlightning-demo").mkdir()
    Path("pdlightning-demo/hospitals-24").symlink_to(hospitals)
    done = cli("demo", "--subjects", 24, "protocol.epochs=1", *QUICKLY, "--json").json
    store = open_store()
    runs = {run.tags["cell"]: run for run in store.children(done["study"])}
    assert set(runs) == {"putamen ratio", "measures", "network", "fusion"}
    assert runs["measures"].metrics["test/auroc"] > 0.85

    table = store.table(runs["fusion"].id, "predictions/test.csv")
    assert len(table) == 24 and list(table.groupby("fold")["site"].nunique()) == [1, 1, 1, 1]
    assert "age" not in table and table["age_band"].str.fullmatch(r"\d0–\d9|90\+").all()

    (file,) = Path(done["report"]).with_name("report-tables").glob("subgroups*fusion.csv")
    subgroups = pd.read_csv(file).set_index("Subgroup")
    assert subgroups.loc["Site: North", "Samples"] == (table["site"] == "North").sum()

    shown = done["prediction"]
    assert cli("models", "--json").json[0]["run_id"] == done["run_id"] == runs["fusion"].id
    answers = load_model(done["study"]).predict([shown["path"], done["report"]])
    assert list(answers["error"] == "") == [True, False]
    assert shown["path"].endswith(".dcm") and shown["p_PD"] == pytest.approx(answers["p_PD"][0], abs=1e-5)


@pytest.mark.slow
def test_the_slab_shows_the_striatum_whatever_the_gain(hospitals):
    scan = read_scan(min(hospitals.rglob("*.dcm")))
    slab = preprocess(scan, SLAB).astype(int)
    assert np.abs(preprocess(align(Scan(scan.voxels * 37.0, scan.spacing)), SLAB) - slab).max() <= 2
    assert np.median(slab) == pytest.approx(255 / 8, rel=0.3)
    assert slab[0, 20:44, 14:50].max() == slab.max() > 1.5 * np.median(slab)


@pytest.mark.slow
def test_a_site_s_share_of_patients_teaches_a_network_nothing(hospitals):
    settings = {"data.root": hospitals, "protocol.base": "clinical", "model.size": 64, "split.by": "site"}
    data = ImageDataModule(load_experiment(settings))
    loader = data.train_dataloader().indices
    seen = data.table.iloc[torch.cat([batch.rows for _ in range(100) for batch in loader])].reset_index()
    weights = seen["label"].map(dict(zip(data.classes, data.class_weights.tolist(), strict=True)))
    shares = weights[seen["label"] == "PD"].groupby(seen["site"][seen["label"] == "PD"]).sum()
    assert data.fold.train.groupby("site")["label"].agg(lambda labels: (labels == "PD").mean()).nunique() > 1
    assert list(shares / weights.groupby(seen["site"]).sum()) == pytest.approx([0.5] * 3, abs=0.04)


def test_the_slab_refuses_a_flat_image():
    with pytest.raises(InputError, match="no aligned DaT-SPECT volume"):
        preprocess(np.eye(64, dtype=np.uint8), SLAB)


def test_blur_and_noise_have_each_image_s_own_strength():
    protocol = ProtocolConfig(base="baseline", brightness=(1, 1), blur=0.05, noise=0.2)
    params = torch.from_numpy(random_params(protocol, 3, np.random.default_rng(0)))
    params[:, 7:] = torch.tensor([[0, 0], [0.05, 0], [0, 0.1]])
    images = torch.full((3, 1, 60, 60), 0.4)
    images[:2] = 0
    images[:2, 0, 30, 30] = 1
    unchanged, blurred, noisy = augment(images, params, protocol)
    assert torch.equal(unchanged, images[0])
    assert float(blurred[0].sum(0) @ (torch.arange(60.0) - 30) ** 2) == pytest.approx(3**2, rel=0.01)
    assert float(noisy.std()) == pytest.approx(0.04, rel=0.01)


def test_fixed_copies_may_be_blurred_but_not_noisy():
    params = fixed_copy_params(ProtocolConfig(base="clinical", copies=2, noise=0), "a sample")
    assert params[0, 7] == 0 and (params[1:, 7] > 0).all()
    with pytest.raises(UserError, match="set noise to 0"):
        load_experiment({"data.root": ".", "protocol.base": "clinical", "protocol.copies": 2})
