"""How often a model gives a simulated phone photo the answer that it gives the clean scan.

python benchmarks/phone_photos.py FOLDER EVERY MODEL…

EVERY=4 takes each fourth scan under FOLDER. A MODEL is named as for `pdlightning predict`.
"""

import sys
from pathlib import Path

import pandas as pd
from PIL import Image

from pdlightning import load_model
from pdlightning.console import progress
from pdlightning.inference.io import find_inputs
from pdlightning.phantoms.photo import phone_photo

SETTINGS = {"filling the frame": False, "askew on a table, in shadow": True}


def report(title: str, clean: pd.DataFrame, photos: pd.DataFrame, column: str) -> None:
    refused = photos["error"] != ""
    same = (photos["prediction"] == clean["prediction"]) & ~refused
    change = (photos[column] - clean[column]).abs()
    print(
        f"{title}: {same.sum()} of {len(same)} agree, {refused.sum()} refused; "
        f"{column} moves by {change.median():.3f} (median), {change.max():.3f} at most"
    )
    for row in same.index[~same][:5]:
        print(f"  {Path(clean['path'][row]).name}: {clean[column][row]:.2f} → {photos[column][row]:.2f}")


def main(folder: str, every: str, *names: str) -> None:
    scans = find_inputs(Path(folder))[:: int(every)]
    photos = {
        setting: [
            phone_photo(Image.open(scan), seed, staged=staged)
            for seed, scan in enumerate(progress(scans, "Making photos"))
        ]
        for setting, staged in SETTINGS.items()
    }
    for name in names:
        model = load_model(name)
        clean = model.predict(scans)
        for setting, files in photos.items():
            report(f"{name}, {setting}", clean, model.predict(files), f"p_{model.classes[1]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
