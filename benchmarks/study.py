"""Eight short cells as one study, against the same eight as `train` commands.

python benchmarks/study.py [key=value…]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

QUICKSTART = Path(__file__).parents[1] / "experiments" / "quickstart.yaml"
GRID = {"protocol.lr": [0.001, 0.0003], "protocol.flip": ["true", "false"], "seed": [0, 1]}


def pdlightning(folder: Path, *arguments: object) -> tuple[float, str]:
    """Runs a command in the folder, and returns its seconds and its output."""
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "pdlightning", *map(str, arguments)]
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, done.stdout


def main() -> None:
    """Times both ways, and prints the ratio."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pdlightning(folder, "synth", "small", "scans", "--subjects", 60)
        # Both sides do the same work: a study keeps no checkpoint unless it is told to.
        settings = [f"data.root={folder / 'scans'}", "protocol.epochs=2", "tracking.keep_checkpoint=false"]
        settings += sys.argv[1:]
        pdlightning(folder / "warm-up", "train", QUICKSTART, *settings)

        commands = 0.0
        for values in product(*GRID.values()):
            cell = [f"{key}={value}" for key, value in zip(GRID, values, strict=True)]
            commands += pdlightning(folder / "commands", "train", QUICKSTART, *settings, *cell)[0]

        (folder / "study.yaml").write_text(json.dumps({"base": str(QUICKSTART), "grid": GRID}))
        study, printed = pdlightning(folder / "study", "study", folder / "study.yaml", *settings, "--json")

    print(f"8 train commands  {commands:6.1f} s")
    print(
        f"a study of {len(json.loads(printed)['runs'])}      {study:6.1f} s  {commands / study:.1f}× as fast"
    )


if __name__ == "__main__":
    main()
