"""The `serve` command."""

from typing import Annotated

import typer
from typer import Argument, Option

from .options import AnnotationFolder, DeviceName
from .terminal import note

app = typer.Typer()


@app.command()
def serve(
    models: Annotated[
        list[str] | None,
        Argument(
            metavar="[MODEL]...", help="Bundle folders or shipped names. Default: all shipped."
        ),
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 3000,
    workers: Annotated[int, Option(min=1, help="Processes, each with its own models.")] = 1,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Serve models over HTTP, with BentoML."""
    from ..server.launch import launch
    from ..settings import Settings

    settings = Settings(
        models=models or [], workers=workers, device=device, annotations=annotations
    )
    launch(settings, host, port, note)
