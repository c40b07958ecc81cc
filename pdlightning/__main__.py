"""Runs the command line as `python -m pdlightning`."""

from pdlightning.cli.main import run

if __name__ == "__main__":
    run()
