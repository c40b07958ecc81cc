"""Loads a model without this project, as an analyst would, and has it answer.

Run as `load_check.py ROWS.json`. It imports MLflow, and then reads [MODEL, FILE…] as JSON from its input.
"""

import gc
import json
import sys
from pathlib import Path


class Missing:
    """Makes packages fail to import, as if they were not installed."""

    def __init__(self, names: set[str]) -> None:
        self.names = names

    def find_spec(self, name: str, *_: object) -> None:
        """Raises for one of the packages, and leaves any other to the next finder."""
        if name.partition(".")[0] in self.names:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


if __name__ == "__main__":
    gc.disable()  # collecting would add seconds to this short process
    missing = Missing({"pdlightning", "lightning", "torchmetrics", "timm", "torch"})
    sys.meta_path.insert(0, missing)
    import pandas as pd
    from mlflow.pyfunc import load_model

    folder, *files = json.load(sys.stdin)
    if "torch==" in Path(folder, "requirements.txt").read_text("utf-8"):
        missing.names -= {"timm", "torch"}
    model = load_model(folder, suppress_warnings=True)
    rows = pd.DataFrame(model.predict(pd.DataFrame({"file": files}))).to_dict("records") if files else []
    Path(sys.argv[1]).write_text(json.dumps(rows), encoding="utf-8")
    gc.freeze()
