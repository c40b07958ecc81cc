"""The entry point: joins the commands, and turns mistakes into messages."""

import errno
import gc
import re
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from pdlightning import __version__
from pdlightning.cli import clean, data, models, results, runs, start, studies
from pdlightning.console import notice
from pdlightning.inference.errors import UserError
from pdlightning.process import RARE_COLLECTIONS

app = typer.Typer(
    help="Experiments in detecting Parkinson's disease. For research, not diagnosis.",
    epilog="Start with `pdlightning demo` on synthetic scans, or `pdlightning init` for your own data.",
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for group in (start, data, runs, studies, results, models, clean):
    app.add_typer(group.app)

_USERS_TO_MEND = {errno.EACCES, errno.EROFS, errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG}
_NO_SPACE = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"pdlightning {__version__}")
        raise typer.Exit()


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def run() -> None:
    """Runs the console script, in a process that is ours to tune."""
    # Importing torch and MLflow makes a great many lasting objects. Searching them for garbage again and
    # again, and once more on the way out, would add seconds to every command.
    gc.set_threshold(RARE_COLLECTIONS)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        main()
    finally:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command line. A user's mistake ends in a message and exit status 2."""
    try:
        _refuse_dashed_settings(sys.argv[1:] if arguments is None else arguments)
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


def _refuse_dashed_settings(arguments: Sequence[str]) -> None:
    """Explains `--trainer.devices 2`, which is how LightningCLI takes a setting."""
    for argument in arguments:
        if dashed := re.fullmatch(r"--(\w+\.[\w.]+)(=.*)?", argument):
            raise UserError(f"A setting takes no dashes. Write {dashed[1]}{dashed[2] or '=VALUE'}.")
