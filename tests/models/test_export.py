import json
import re
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import timm
import torch

import pdlightning
from pdlightning.inference.cnn.networks import Architecture, Network
from pdlightning.inference.cnn.predictor import NetworkPredictor
from pdlightning.inference.dat import align as aligning
from pdlightning.inference.fusion import FusionPredictor
from pdlightning.inference.ink.encoders import Encoder
from pdlightning.inference.ink.predictor import InkPredictor
from pdlightning.inference.model import Calibration, Model
from pdlightning.inference.predictor import load_predictor, save_predictor
from pdlightning.inference.preprocess import Preprocessing
from pdlightning.inference.sbr.predictor import SbrPredictor
from pdlightning.models.export import export_predictor
from pdlightning.models.onnx_card import onnx_section
from pdlightning.models.packaging import write_model
from pdlightning.models.registry import find_model
from pdlightning.models.stored import requirements_of
from pdlightning.phantoms import synth
from tests.models.analyst import with_only_its_requirements

PREDICT = """
import sys, mlflow, pandas
table = mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.DataFrame({"file": sys.argv[2:]}))
print(table.to_json(orient="records"))
"""


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit", "test_convnext"])
def test_the_onnx_form_answers_and_explains_as_the_network_does_and_as_its_card_says(backbone, tmp_path):
    torch.manual_seed(0)
    network = Network(Architecture(backbone, classes=2, size=64, normalise=True)).eval()
    images = [np.zeros((1, 64, 64), np.uint8) for _ in range(5)]
    for index, image in enumerate(images):
        image[:, 10 * index : 10 * index + 20, 8:40] = np.random.default_rng(index).integers(0, 256, (20, 32))
    with torch.no_grad():  # so that both classes are answered, and each needs its own gradient
        network.backbone.get_classifier().bias -= network(torch.tensor(np.stack(images)) / 255).mean(dim=0)
    source = NetworkPredictor(network, Preprocessing("resize", 64), ["a", "b"])
    expected, model = source.predict(images), Model(export_predictor(source), Calibration(), "", True)
    assert set(expected.predicted) == {0, 1}

    save_predictor(model.predictor, tmp_path / "artifacts/model")
    loaded = load_predictor(tmp_path / "artifacts/model")
    np.testing.assert_allclose(loaded.predict(images).probabilities, expected.probabilities, atol=1e-5)
    for image in images:
        assert np.abs(loaded.explain(image).astype(int) - source.explain(image)).max() <= 2
    assert len(loaded.grad_cam.content) < len(loaded.network.content) / 5  # the weights are stored once

    card = onnx_section(model)
    assert "float32 (batch, 1, 64, 64)" in card and "divided by 255" in card and "classes a, b" in card
    file, argument, output = re.findall("`(.*?)`", card)
    (logits,) = onnxruntime.InferenceSession(file).run([output], {argument: np.float32(images) / 255})
    np.testing.assert_allclose(torch.tensor(logits).softmax(dim=1), expected.probabilities, atol=1e-5)


@pytest.mark.slow
def test_a_network_that_cant_be_exported_says_why_and_is_registered_with_torch(
    cli, trained, scans, monkeypatch
):
    monkeypatch.setattr(Network, "forward", lambda self, images: torch.linalg.eigvals(images).real[:, 0, :2])
    printed = cli("register", trained, "dat", "--json")
    assert "will need torch" in printed.err and "linalg_eig" in printed.err
    assert "repeats its run's answers" in printed.json["checked"]
    assert "torch" in requirements_of(find_model("dat/1").folder)
    assert pdlightning.predict("dat/1", next(scans.rglob("*.png")))["prediction"][0]


@pytest.mark.slow
def test_the_ink_baseline_needs_neither_torch_nor_the_readers_of_scans(volumes, tmp_path):
    torch.manual_seed(0)
    synth("drawings", tmp_path / "drawings", subjects=2)
    files = [*sorted((tmp_path / "drawings").rglob("*E01.png")), next(volumes.rglob("*.dcm"))]
    weights = np.random.default_rng(0).normal(0, 0.1, (2, 513))
    encoder = Encoder(timm.create_model("resnet18", num_classes=0))
    model = Model(InkPredictor(["a", "b"], ["spiral"], weights, encoder), Calibration(), "", True)
    expected = model.predict(files[:-1])["p_b"]
    exported = replace(model, predictor=export_predictor(model.predictor))
    write_model(exported, "", tmp_path / "model")
    assert not {"torch", "pydicom"} & requirements_of(tmp_path / "model")
    assert "artifacts/model/baseline.onnx" in onnx_section(exported)

    *rows, scan = json.loads(with_only_its_requirements(tmp_path / "model", PREDICT, "model", *files))
    assert [row["p_b"] for row in rows] == pytest.approx(list(expected), abs=1e-5)
    assert 1e-3 < expected[0] < 1 - 1e-3 and "it is a scan" in scan["error"]


def test_folds_preprocess_a_file_once(scans):
    network, file = Network(Architecture("test_resnet", classes=2, size=32)), next(scans.rglob("*.png"))
    members = [NetworkPredictor(network, Preprocessing("resize", size), ["a", "b"]) for size in (32, 48, 32)]
    first, second, third = FusionPredictor(members, "soft").preprocess(file)
    assert first is third and (first.shape, second.shape) == ((1, 32, 32), (1, 48, 48))


def test_a_fusion_of_measures_and_a_network_aligns_a_scan_once(volumes, monkeypatch):
    classes, (first, second, *_) = ["a", "b"], sorted(volumes.rglob("*Reconstructed*.dcm"))
    network = Network(Architecture("test_resnet", classes=2, size=32))
    folds = FusionPredictor(
        [NetworkPredictor(network, Preprocessing("slab", 32, align=True), classes)], "soft"
    )
    measures = SbrPredictor(classes, ["putamen_worse"], np.eye(2, 1), np.zeros(2))
    alone = [(measures.preprocess(file), folds.preprocess(file)) for file in (first, second)]

    aligned, find_head = [], aligning.find_head
    monkeypatch.setattr(aligning, "find_head", lambda scan: aligned.append(1) or find_head(scan))
    together = [
        tuple(FusionPredictor([measures, folds], "soft").preprocess(file)) for file in (first, second)
    ]
    np.testing.assert_equal(together, alone)
    assert len(aligned) == 2
