"""Time to audit and split a folder of JPEGs: first and repeated, on a small and a ten times larger set.

The baseline is the plain loop that a script would run each time: decode every file and hash its pixels.

    python benchmarks/cohort.py [IMAGES]
"""

import hashlib
import io
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
from PIL import Image

from pdlightning.config.loading import load_experiment
from pdlightning.data.plan import make_plan
from pdlightning.parallel import in_threads
from pdlightning.phantoms import synth
from pdlightning.phantoms.writing import save_image


def write_images(root: Path, count: int, sources: list[Path]) -> None:
    """Phantoms of the Large set's size. Each has its number drawn in a corner, so that none is a copy."""

    def write(number: int) -> None:
        source = sources[number % len(sources)]
        grey = np.array(Image.open(source).convert("L"))
        grey[:8, :160] = np.repeat([255 * (number >> bit & 1) for bit in range(20)], 8)
        save_image(grey, root / source.parent.name / f"{100000 + number}.jpg", "RGB")

    list(in_threads(write, range(count), "Writing"))


def plain_loop(root: Path) -> set[bytes]:
    return {hashlib.sha256(Image.open(file).convert("L").tobytes()).digest() for file in root.rglob("*.jpg")}


def timed(work: Callable[[Path], object], root: Path) -> tuple[float, float]:
    """Wall and CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    work(root)
    return time.perf_counter() - wall, time.process_time() - cpu


def plan(root: Path) -> None:
    with redirect_stderr(io.StringIO()):
        make_plan(load_experiment({"data.root": root}))


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PDLIGHTNING_CACHE"] = f"{scratch}/cache"
        synth("large", Path(scratch, "phantoms"), 30)
        plan(Path(scratch, "phantoms"))  # pays for the lazy imports
        firsts = []
        for size in (count, 10 * count):
            root = Path(scratch, str(size))
            write_images(root, size, sorted(Path(scratch, "phantoms").rglob("*.jpg")))
            baseline, first, again = (timed(work, root) for work in (plain_loop, plan, plan))
            firsts.append(first)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{size:,} images, peak memory {peak:.0f} MB")
            for name, (wall, cpu) in (("plain loop", baseline), ("first", first), ("again", again)):
                print(f"  {name:10} {wall:6.2f} s ({cpu:6.2f} s of CPU)  {baseline[0] / wall:5.1f}×")
        wall, cpu = np.divide(firsts[1], firsts[0])
        print(f"Ten times the images take {wall:.1f} times as long ({cpu:.1f} times the CPU)")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1500)
