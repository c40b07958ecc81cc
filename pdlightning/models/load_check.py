"""Loads a model without this project, as an analyst would. Run as: load_check.py MODEL ROWS.json FILE…"""

import gc
import json
import sys
from pathlib import Path

if __name__ == "__main__":
    gc.disable()  # collecting would add seconds to this short process
    sys.modules.update(dict.fromkeys(("pdlightning", "lightning", "torchmetrics")))  # type: ignore[arg-type]
    import pandas as pd
    from mlflow.pyfunc import load_model

    model, files = load_model(sys.argv[1]), sys.argv[3:]
    rows = pd.DataFrame(model.predict(pd.DataFrame({"file": files}))).to_dict("records") if files else []
    Path(sys.argv[2]).write_text(json.dumps(rows), encoding="utf-8")
    gc.freeze()
