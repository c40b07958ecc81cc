"""What made a run: versions, the git commit and the user."""

import getpass
import os
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

_LIBRARIES = ("pdlightning", "torch", "lightning", "timm", "mlflow", "numpy", "scikit-learn", "pydicom")


def provenance() -> dict[str, object]:
    """Returns the tags that say what made a run."""
    return _of_this_process() | ({"mlflow.user": user} if (user := user_name()) else {})


def user_name() -> str:
    """Returns the name under which runs are recorded. A login tells apart people who share an account."""
    with suppress(OSError, KeyError):  # a container's user may have no name
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    return ""


@cache
def _of_this_process() -> dict[str, object]:
    tags: dict[str, object] = {f"version.{name}": version(name) for name in _LIBRARIES}
    tags |= {"version.python": platform.python_version(), "mlflow.source.name": "pdlightning"}
    # The commit of the code where it is a checkout, and else that of the user's own folder.
    checkout = Path(__file__).parents[2]
    folder = checkout if (checkout / ".git").exists() else Path.cwd()
    with suppress(OSError, subprocess.SubprocessError):
        commit = _git(folder, "rev-parse", "HEAD")
        changed = _git(folder, "status", "--porcelain", "--untracked-files=no")
        tags |= {"mlflow.source.git.commit": commit, "git_uncommitted_changes": bool(changed)}
    return tags


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
