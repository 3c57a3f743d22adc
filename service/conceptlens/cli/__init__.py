"""The `conceptlens` command. Commands import what they need when they run, so help is quick."""

import sys

import typer

from ..errors import ConceptLensError
from ..version import __version__
from . import data, explaining, measuring, models, scoring, serving, training
from .terminal import fail

app = typer.Typer(
    help="Image classifiers that decide through visible concepts."
    " Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _commands in (serving, explaining, scoring, measuring, models, training, data):
    app.add_typer(_commands.app)


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    if version:
        print(f"conceptlens {__version__}")
        raise typer.Exit


def main() -> None:
    try:
        app(prog_name="conceptlens")
    except ConceptLensError as error:
        fail(str(error))
        sys.exit(1)
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)
