"""Run as a script, it loads a model as an analyst would: in a fresh process, without this project."""

import gc
import json
import subprocess
import sys
import tempfile
from pathlib import Path


def predict_in_fresh_process(model_folder: Path, paths: list[str]) -> list[dict[str, object]]:
    """The model's rows for these files. Raises RuntimeError with the cause if it doesn't load."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        # -P keeps this file's neighbours off the import path; -B leaves the store's files as they are.
        command = [sys.executable, "-P", "-B", __file__, str(model_folder.absolute()), str(answer), *paths]
        result = subprocess.run(command, capture_output=True, text=True, cwd=folder)
        if result.returncode:
            raise RuntimeError(result.stderr.strip().rpartition("\n")[2])
        return json.loads(answer.read_bytes())


if __name__ == "__main__":
    gc.disable()  # collecting would add seconds to this short process
    sys.modules.update(dict.fromkeys(("pdlightning", "lightning", "torchmetrics")))  # type: ignore[arg-type]
    import pandas as pd
    from mlflow.pyfunc import load_model

    model, files = load_model(sys.argv[1]), sys.argv[3:]
    rows = pd.DataFrame(model.predict(pd.DataFrame({"file": files}))).to_dict("records") if files else []
    Path(sys.argv[2]).write_text(json.dumps(rows), encoding="utf-8")
    gc.freeze()
