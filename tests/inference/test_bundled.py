"""Models in an earlier format. tests/released/ has those of version 0.1.0 itself."""

import json
import shutil
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest

from pdlightning import inference
from pdlightning.inference.bundled import BundledPredictor
from pdlightning.inference.census.features import FeatureExtractor
from pdlightning.inference.census.geometry import Geometry
from pdlightning.inference.census.predictor import CensusPredictor
from pdlightning.inference.census.stages import StagedClassifiers
from pdlightning.inference.errors import InputError, UserError
from pdlightning.inference.fusion import FusionPredictor
from pdlightning.inference.integrity import folder_digest
from pdlightning.inference.predictor import OutdatedFormatError, load_predictor, save_predictor

ROWS = list(np.eye(3, 56))


@pytest.fixture
def saved(tmp_path):
    classifier = StagedClassifiers.fit([("fine-knn",)], np.stack(ROWS), np.arange(3), np.ones(3), seed=0)
    predictor = CensusPredictor(FeatureExtractor(), Geometry(2, (1, 9, 9), ()), [0], classifier, list("abc"))
    save_predictor(FusionPredictor([predictor], "hard"), tmp_path / "saved")
    return tmp_path / "saved"


def test_a_member_s_earlier_format_is_told_from_a_later_one(saved, monkeypatch):
    monkeypatch.setattr(CensusPredictor, "format", CensusPredictor.format + 1)
    with pytest.raises(OutdatedFormatError):
        load_predictor(saved)
    monkeypatch.setattr(CensusPredictor, "format", 1)
    with pytest.raises(UserError, match="newer pdlightning"):
        load_predictor(saved)
    (saved / "predictor.json").write_text(json.dumps({"format": 1, "kind": "unheard-of"}))
    with pytest.raises(UserError, match="newer pdlightning"):
        load_predictor(saved)


def test_the_code_travels_with_the_model_and_loading_keeps_its_digest(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(CensusPredictor, "format", CensusPredictor.format + 1)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    package = f"bundle_{uuid.uuid4().hex}"
    shutil.copytree(Path(inference.__file__).parent, tmp_path / "code" / package)
    save_predictor(BundledPredictor(saved, tmp_path / "code" / package), tmp_path / "first")
    save_predictor(load_predictor(tmp_path / "first"), tmp_path / "second")
    for folder in ("saved", "code", "first"):
        shutil.rmtree(tmp_path / folder)
    for name in [name for name in sys.modules if name.startswith(package)]:
        del sys.modules[name]

    before = folder_digest(tmp_path / "second", "*")
    loaded = load_predictor(tmp_path / "second")
    assert list(loaded.predict([[row] for row in ROWS]).predicted) == [0, 1, 2]
    assert loaded.classes == list("abc")
    assert "numba" in loaded.requirements()
    with pytest.raises(InputError):
        loaded.preprocess(b"no scan")
    assert folder_digest(tmp_path / "second", "*") == before
