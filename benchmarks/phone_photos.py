"""How often a model gives a simulated phone photo the answer that it gives the clean scan.

python benchmarks/phone_photos.py MODEL FOLDER [EVERY]

MODEL is as for `pdlightning predict`. EVERY=3 takes each third scan under FOLDER.
"""

import sys
from pathlib import Path

import pandas as pd
from PIL import Image

from pdlightning import load_model
from pdlightning.console import progress
from pdlightning.inference.readers import find_inputs
from pdlightning.phantoms.photo import phone_photo

SETTINGS = {"filling the frame": False, "askew on a table, in shadow": True}


def main(name: str, folder: str, every: str = "1") -> None:
    model, scans = load_model(name), find_inputs(Path(folder))[:: int(every)]
    positive = f"p_{model.classes[1]}"
    clean = model.predict(scans)
    for setting, staged in SETTINGS.items():
        photos = pd.concat(
            (
                model.predict(phone_photo(Image.open(scan), seed, staged=staged))
                for seed, scan in enumerate(progress(scans, setting))
            ),
            ignore_index=True,
        )
        same, refused = photos["prediction"] == clean["prediction"], photos["error"] != ""
        change = (photos[positive] - clean[positive]).abs()
        print(
            f"{setting}: {(same & ~refused).sum()} of {len(scans)} agree, {refused.sum()} refused; "
            f"{positive} moves by {change.median():.3f} (median), {change.max():.3f} at most"
        )
        for row in same.index[~same]:
            print(f"  {scans[row].name}: {clean[positive][row]:.2f} → {photos[positive][row]:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
