"""Loads a model without this project, as an analyst would. Run as: load_check.py MODEL ROWS.json FILE…"""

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
    folder, files = Path(sys.argv[1]), sys.argv[3:]
    torch = set() if "torch==" in (folder / "requirements.txt").read_text("utf-8") else {"timm", "torch"}
    sys.meta_path.insert(0, Missing({"pdlightning", "lightning", "torchmetrics", *torch}))
    import pandas as pd
    from mlflow.pyfunc import load_model

    model = load_model(str(folder), suppress_warnings=True)
    rows = pd.DataFrame(model.predict(pd.DataFrame({"file": files}))).to_dict("records") if files else []
    Path(sys.argv[2]).write_text(json.dumps(rows), encoding="utf-8")
    gc.freeze()
