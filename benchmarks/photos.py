"""Times the commands on 3,000-pixel phone photos of drawings, and on ten times as many.

python -m benchmarks.photos [--photos 6] [--format jpg|png] [--method ink|cnn|compression]

Each time is also given as a ratio to a plain Pillow loop that decodes the same files once. No command finds
its photos in the cache, except `mistakes`. That one draws every photo, up to 150 right and 150 wrong answers.
"""

import argparse
import io
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageOps

from benchmarks.commands import QUICKSTART, TINY
from benchmarks.processes import run_measured
from pdlightning import synth
from pdlightning.parallel import map_in_threads
from pdlightning.phantoms.photo import phone_photo

PILLOW = "Pillow loop"
SETTINGS = {
    "ink": ["model.method=ink"],
    "cnn": [*TINY, "protocol.geometry=otsu"],
    "compression": ["model.method=compression"],
}


def write_photos(folder: Path, count: int, suffix: str) -> None:
    """Photographs one phantom spiral of each person. Every other sheet lies askew on a table."""
    scans = synth("drawings", folder.with_name("scans"), count, seed=count)
    files = sorted(scans.glob("spiral/testing/*/*.png"))

    def write(number: int) -> None:
        scan = files[number]
        photo = phone_photo(Image.open(scan), number, side=3000, staged=bool(number % 2))
        file = folder / scan.parent.name / f"{scan.stem}.{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        if suffix == "jpg":
            file.write_bytes(photo)
        else:
            ImageOps.exif_transpose(Image.open(io.BytesIO(photo))).save(file, compress_level=1)

    list(map_in_threads(write, range(count), "Writing photos"))


def time_pillow(photos: Path) -> float:
    started = time.perf_counter()
    for file in photos.glob("*/*"):
        with Image.open(file) as image:
            image.load()
    return time.perf_counter() - started


def time_commands(folder: Path, sets: list[str], method: str) -> dict[str, dict[str, float]]:
    """Returns the seconds of each command on each of two sets. Each set is scored by the other's model."""
    seconds = {photos: {PILLOW: time_pillow(folder / photos)} for photos in sets}

    def command(photos: str, name: str, *arguments: object) -> bytes:
        used = run_measured([sys.executable, "-m", "pdlightning", name, *arguments], folder)
        seconds[photos][name] = used.seconds
        return used.output

    for own, other in (sets, sets[::-1]):
        command(own, "inspect", own)
        shutil.rmtree(folder / "cache")
        settings = (f"data.root={own}", "split.folds=3", *SETTINGS[method])
        run = json.loads(command(own, "train", QUICKSTART, *settings, "--json"))["run_id"]
        command(own, "mistakes", run, "--uncertain", 150)
        command(other, "predict", run, other)
        command(other, "evaluate", run, other)
        shutil.rmtree(folder / "cache")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--photos", type=int, default=6)
    parser.add_argument("--format", choices=["jpg", "png"], default="jpg")
    parser.add_argument("--method", choices=list(SETTINGS), default="ink")
    options = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    sets = {f"{count} photos": count for count in (options.photos, 10 * options.photos)}
    with tempfile.TemporaryDirectory() as folder:
        for photos, count in sets.items():
            write_photos(Path(folder, photos), count, options.format)
        seconds = time_commands(Path(folder), list(sets), options.method)
    small, large = seconds.values()
    further = {name: (large[name] - small[name]) / (9 * options.photos) for name in small}
    columns = seconds | {"each further photo": further}
    print(f"{'seconds; × Pillow':18}" + "".join(f"{title:>20}" for title in columns))
    for name in small:
        cells = (f"{own[name]:12.3f}{own[name] / own[PILLOW]:7.1f}×" for own in columns.values())
        print(f"{name:18}" + "".join(cells))


if __name__ == "__main__":
    main()
