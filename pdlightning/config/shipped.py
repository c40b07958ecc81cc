"""The experiment files that come with the package."""

from pathlib import Path

from pdlightning.console import notice

_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, and a checkout beside it.
SHIPPED = _PACKAGE / "experiments" if (_PACKAGE / "experiments").is_dir() else _PACKAGE.parent / "experiments"


def init(folder: str | Path = ".") -> list[Path]:
    """Copies the shipped files to `folder/experiments`, never overwriting, and returns the new ones."""
    written = []
    for source in sorted(SHIPPED.rglob("*.yaml")):
        target = Path(folder).expanduser() / "experiments" / source.relative_to(SHIPPED)
        if not (target.exists() or target.is_symlink()):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source.read_bytes())
            written.append(target)
        elif not target.is_file() or target.read_bytes() != source.read_bytes():
            notice(f"Kept your {target}, which differs from the shipped one.")
    return written
