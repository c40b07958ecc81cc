"""The entry point: joins the commands, and turns mistakes into messages."""

import errno
import gc
import sys
from collections.abc import Sequence

import typer

from pdlightning.cli import clean, data, models, results, runs, start, studies
from pdlightning.console import notice
from pdlightning.inference.errors import UserError

app = typer.Typer(
    help="Experiments in detecting Parkinson's disease. For research, not diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for group in (start, data, runs, studies, results, models, clean):
    app.add_typer(group.app)

_USERS_TO_MEND = {errno.EACCES, errno.EROFS, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG}
_NO_SPACE = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


def run() -> None:
    """Runs the console script, in a process that is ours to tune."""
    # Importing torch and MLflow makes a great many lasting objects. Searching them for garbage again and
    # again, and once more on the way out, would add seconds to every command.
    gc.set_threshold(100_000)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        main()
    finally:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command line. A user's mistake ends in a message and exit status 2."""
    try:
        app(arguments, prog_name="pdlightning")
    except UserError as error:
        notice(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        if error.errno not in _USERS_TO_MEND | _NO_SPACE:
            raise
        hint = " The disk is full: free some space." if error.errno in _NO_SPACE else ""
        notice(f"Error: {error.filename or 'writing a file'}: {error.strerror}.{hint}")
        sys.exit(2)
