import base64
import json
import os
import shutil
import signal
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
from mlflow import pyfunc
from PIL import Image

import pdlightning
from pdlightning import inference
from pdlightning.inference.errors import UserError
from pdlightning.models.registry import find_model, load_run_predictor, model_id_of
from pdlightning.models.stored import requirements_of
from pdlightning.tracking.store import open_store
from tests import forks, tiny
from tests.models.analyst import with_only_its_requirements
from tests.servers import answers, free_port, wait_for

ANALYST = """
import mlflow, pandas
from PIL import Image
model = mlflow.pyfunc.load_model("models:/dat@champion")
files = [sys.argv[1], open(sys.argv[1], "rb").read()]
print(model.predict(pandas.DataFrame({"file": files})).to_json(orient="records", double_precision=15))
predictor = model.unwrap_python_model().model.predictor
Image.fromarray(predictor.explain(predictor.preprocess(files[1]))).save("overlay.png")
"""


@pytest.mark.slow
def test_an_analyst_pulls_a_model_without_the_project_and_serves_it(cli, server, volumes):
    run_id = pdlightning.train(tiny.experiment(volumes)).run_id
    cli("register", run_id, "dat", "--alias", "champion")
    file, expected = tiny.scored_file(run_id, volumes)
    (listed,) = (row for row in cli("models", "--json").json if row["name"] == "dat")
    assert (listed["version"], listed["aliases"], listed["run_id"]) == (1, ["champion"], run_id)
    card = open_store().client.get_model_version("dat", "1").description
    assert all(
        part in card for part in ("Non-PD, PD", "any grid", "95% interval", "Temperature", "synthetic")
    )
    client, stored = open_store().client, find_model("dat/1")
    for model_id in {model_id_of(client.get_model_version("dat", "1")), stored.model_id}:
        logged = client.get_logged_model(model_id)
        assert json.loads(logged.tags["mlflow.modelVersions"]) == [{"name": "dat", "version": 1}]
        assert logged.tags["mlflow.note.content"] == card
        assert "test/auroc" in {point.key for point in logged.metrics}
    assert not {"torch", "timm", "scikit-learn"} & requirements_of(stored.folder)

    offline = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    pulled = json.loads(with_only_its_requirements(stored.folder, ANALYST, file))
    assert [row["p_PD"] for row in pulled] == pytest.approx([expected] * 2, abs=1e-5)
    pdlightning.predict(run_id, file, explain="torch")
    with_torch, without = (
        np.asarray(Image.open(each), int) for each in (*Path("torch").iterdir(), "overlay.png")
    )
    assert np.abs(with_torch - without).max() <= 2

    port = free_port()
    serve = [
        sys.executable,
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        "models:/dat@champion",
        "--env-manager",
        "local",
    ]
    process = forks.Popen([*serve, "-h", "127.0.0.1", "-p", str(port)], env=offline, start_new_session=True)
    try:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/ping"), pause=0.3)

        url = f"http://127.0.0.1:{port}/invocations"

        def post(request):
            return requests.post(url, json=request, timeout=60)

        files = [base64.b64encode(content).decode() for content in (Path(file).read_bytes(), file.encode())]
        good, path_as_bytes = post({"dataframe_records": [{"file": f, "id": "007"} for f in files]}).json()[
            "predictions"
        ]
        assert good["id"] == path_as_bytes["id"] == "007"
        assert good["p_PD"] == pytest.approx(expected, abs=1e-5)
        assert path_as_bytes["error"] and path_as_bytes["p_PD"] is None
        (path,) = post({"inputs": {"file": [file]}}).json()["predictions"]
        assert path["error"] and path["p_PD"] is None
        as_csv = requests.post(url, f"file\n{file}\n", headers={"Content-Type": "text/csv"}, timeout=60)
        assert "no path" in as_csv.text and str(expected)[:6] not in as_csv.text
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_models_of_two_versions_share_a_process(scans, trained, tmp_path, monkeypatch):
    first = find_model(trained)
    later = shutil.copytree(Path(inference.__file__).parent, tmp_path / "later")
    code = later / "model.py"
    code.write_text(code.read_text().replace("assign(model=self.name)", "assign(model='later version')"))
    monkeypatch.setattr(inference, "__file__", str(later / "__init__.py"))
    second = find_model(pdlightning.train(tiny.experiment(scans)).run_id)
    files = pd.DataFrame({"file": [str(next(scans.rglob("*.png")))]})
    names = [
        pyfunc.load_model(str(found.folder)).predict(files)["model"][0] for found in (first, second, first)
    ]
    assert names == [first.run_id, "later version", first.run_id]


def test_a_model_works_after_an_earlier_one_with_the_same_code_is_deleted(trained, scans, request):
    def forget_bundled_code():
        for name in [name for name in sys.modules if name.startswith("pdlightning_inference_")]:
            del sys.modules[name]

    forget_bundled_code()
    request.addfinalizer(forget_bundled_code)
    earlier = shutil.copytree(find_model(trained).folder, Path("earlier").absolute())
    pyfunc.load_model(str(earlier))
    shutil.rmtree(earlier)
    file, expected = tiny.scored_file(trained, scans)
    model = pdlightning.load_model(trained)
    assert model.predict(file)["p_PD"][0] == pytest.approx(expected, abs=1e-5)
    # The readers of other formats, and the fusions, are imported only when they are needed.
    package = find_model(trained).code.name
    assert import_module(f"{package}.io.dicom") and import_module(f"{package}.fusion")


@pytest.mark.slow
def test_a_model_that_fails_its_check_is_not_registered(cli, scans, trained):
    run_id = trained
    assert "can't name a model" in cli("register", run_id, "a/b", code=2).err
    stored = open_store().download(run_id, "predictions/test.csv")
    pd.read_csv(stored).assign(p_PD=0.123).to_csv(stored, index=False)
    assert "doesn't repeat" in cli("register", run_id, "m", code=2).err
    os.truncate(next(find_model(run_id).folder.rglob("*.safetensors")), 100)
    assert "have changed" in cli("register", run_id, "m", code=2).err
    assert cli("models", "--json").json == []
    assert "pdlightning models" in cli("predict", "m@champion", scans, code=2).err


def zero_some_weights(folder):
    with next(folder.rglob("*.safetensors")).open("rb+") as file:
        file.seek(-4000, os.SEEK_END)
        file.write(bytes(4000))


def test_a_model_with_damaged_weights_gives_no_answer(cli, scans, trained):
    folder, file = find_model(trained).folder, next(scans.rglob("*.png"))
    (folder / "artifacts" / "model" / ".DS_Store").write_text("harmless")
    assert find_model(str(folder))
    zero_some_weights(folder)
    for command in (["predict", trained, file], ["predict", folder, file], ["evaluate", trained, scans]):
        assert "have changed since" in cli(*command, code=2).err
    with pytest.raises(UserError, match="have changed since"):
        load_run_predictor(open_store(), trained)
    with pytest.raises(Exception, match="have changed since"):
        pyfunc.load_model(str(folder))


@pytest.mark.slow
def test_a_damaged_download_is_fetched_again(server, scans):
    run_id = pdlightning.train(tiny.experiment(scans, "protocol.epochs=1")).run_id
    file, expected = tiny.scored_file(run_id, scans)
    for damage in (zero_some_weights, lambda folder: os.truncate(folder / "MLmodel", 20)):
        damage(find_model(run_id).folder)
        assert pdlightning.load_model(run_id).predict(file)["p_PD"][0] == pytest.approx(expected, abs=1e-5)
