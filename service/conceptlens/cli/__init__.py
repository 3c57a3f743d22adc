"""The `conceptlens` command. Commands import what they need when they run, so help is quick."""

import sys
from itertools import pairwise

import typer

from ..errors import ConceptLensError, InvalidRequest
from ..util.machine import in_words
from ..util.terminal import fail
from ..version import __version__
from . import cases, data, doctor, explaining, measuring, models, scoring, serving, training

app = typer.Typer(
    help="Image classifiers that decide through visible concepts."
    " Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _commands in (serving, explaining, scoring, cases, measuring, models, training, data, doctor):
    app.add_typer(_commands.app)


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    if version:
        print(f"conceptlens {__version__}")
        raise typer.Exit


def _refuse_several_models(arguments: list[str]) -> None:
    """Typer would silently take the last."""
    models = {after for before, after in pairwise(arguments) if before == "--model"}
    models |= {each.removeprefix("--model=") for each in arguments if each.startswith("--model=")}
    if len(models) > 1 and arguments[0] != "compare":
        raise InvalidRequest(
            "--model is given several times. Run the command once for each, or use compare."
        )


def main() -> None:
    try:
        _refuse_several_models(sys.argv[1:])
        app(prog_name="conceptlens")
    except ConceptLensError as error:
        fail(str(error))
        sys.exit(1)
    except (OSError, MemoryError) as error:
        fail(in_words(error))
        sys.exit(1)
