"""Commands that need the `train` extra."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from ..errors import Unsupported
from .measuring import show_bundle
from .options import (
    Data,
    DeviceName,
    FileColumn,
    GroupColumn,
    Json,
    LabelColumns,
    SplitColumn,
    chosen_columns,
)
from .terminal import Progress, note

app = typer.Typer()


def _prepare() -> None:
    from ..images import silence_decoders

    if missing := [name for name in ("torch", "onnxscript", "safetensors") if not find_spec(name)]:
        raise Unsupported(
            f'This command needs {", ".join(missing)}. In the checkout: pip install ".[train]"'
        )
    silence_decoders()


@app.command()
def train(
    kind: Annotated[Literal["clap"], Argument(help="The kind of model.")],
    data: Data,
    out: Annotated[Path, Option(help="The run's folder. Repeat the command to resume.")],
    config: Annotated[Path | None, Option(help="A TOML file of settings.")] = None,
    steps: Annotated[int | None, Option(help="Overrides the config's.")] = None,
    seed: Annotated[int | None, Option(help="Overrides the config's.")] = None,
    file_column: FileColumn = None,
    label_columns: LabelColumns = None,
    group_column: GroupColumn = None,
    split_column: SplitColumn = None,
    device: DeviceName = "auto",
) -> None:
    """Train a model on labelled images."""
    _prepare()
    from conceptlens_training.config import read_config
    from conceptlens_training.train import train

    columns = chosen_columns(file_column, label_columns, group_column, split_column)
    flags = {"steps": steps, "seed": seed, "columns": columns}
    settings = read_config(config, {key: flag for key, flag in flags.items() if flag is not None})
    try:
        with Progress() as progress:
            train(kind, data, out, settings, device, progress)
    except KeyboardInterrupt:
        note("Stopped. Repeat the command to go on from the last checkpoint.")
        raise typer.Exit(130) from None
    note(f"Done. Next: conceptlens export {out} --out BUNDLE")


@app.command()
def export(
    run: Annotated[Path, Argument(help="A run's folder.")],
    out: Annotated[Path, Option(help="The bundle's folder. Its name is the model's name.")],
    split: Annotated[
        Literal["val", "test"] | None,
        Option(help="The images for the card's figures. Use val while you choose settings."),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a bundle and its card. Names are kept.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Turn a run into an ONNX bundle with its model card."""
    _prepare()
    from conceptlens_training.export import export

    with Progress() as progress:
        export(run, out, split, overwrite, progress)
    show_bundle(out, as_json)
