"""The script that MLflow runs to load a registered model. Each model carries a copy of it."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel


class PdlightningModel(PythonModel):
    """MLflow's interface to the bundled Model."""

    def load_context(self, context: Any) -> None:
        """Checks the model's files, and loads it with the bundled code."""
        # The bundled package is named after its content, so that two versions can share a process.
        self.package = context.model_config["package"]
        folder = Path(__file__).parent
        _also_import_from(folder / "code", self.package)
        if digest := context.model_config.get("digest"):
            import_module(f"{self.package}.integrity").check_digest(folder, digest, f"in {folder}")
        self.model = import_module(f"{self.package}.model").Model.load(Path(context.artifacts["model"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Returns a row for each path or file's bytes in the column `file`, with the caller's index."""
        if not _is_served():
            return self.model.predict(model_input)
        # A path in a request would make the server read its own disk.
        refusal = import_module(f"{self.package}.errors").InputError(
            "a served model takes a file's bytes, as base64 in `dataframe_records`, and no path"
        )
        files = [file if isinstance(file, bytes) else refusal for file in model_input["file"]]
        table = self.model.predict(model_input.assign(file=files))
        return table.astype(object).where(table.notna(), None)  # JSON has no NaN


def _also_import_from(folder: Path, package: str) -> None:
    """Adds this model's copy to a package that came from another model, whose folder may be gone."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == package and hasattr(module, "__path__"):
            own = str(folder.joinpath(*name.split(".")))
            module.__path__ = [own, *(path for path in module.__path__ if path != own)]


def _is_served() -> bool:
    servers = ("mlflow.pyfunc.scoring_server.app", "mlserver")
    return "__pyfunc_model_path__" in os.environ or any(server in sys.modules for server in servers)


set_model(PdlightningModel())
