"""The commands that serve models, and pack them for serving."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import InvalidRequest
from ..util.terminal import note
from .options import AnnotationFolder, CaseFolder, DatabaseUrl, DeviceName

app = typer.Typer()

Models = Annotated[
    list[str] | None,
    Argument(metavar="[MODEL]...", help="Bundle folders or shipped names. Default: all shipped."),
]


@app.command()
def serve(
    models: Models = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 3000,
    workers: Annotated[int, Option(min=1, help="Processes, each with its own models.")] = 1,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
    state: Annotated[
        Path | None,
        Option(
            envvar="CONCEPTLENS_STATE",
            help="A folder that keeps the chosen versions. Default: ~/.local/state/conceptlens.",
        ),
    ] = None,
    api_key_file: Annotated[
        Path | None,
        Option(
            envvar="CONCEPTLENS_API_KEY_FILE",
            help="API keys, one on each line. CONCEPTLENS_API_KEYS may hold them instead.",
        ),
    ] = None,
    ssl_certfile: Annotated[Path | None, Option(help="A certificate, to serve HTTPS.")] = None,
    ssl_keyfile: Annotated[Path | None, Option(help="Its private key.")] = None,
    cases: CaseFolder = None,
    database: DatabaseUrl = None,
) -> None:
    """Serve models over HTTP, with BentoML."""
    from ..server.bento.launch import launch
    from ..server.settings import Settings

    if database and not cases:
        raise InvalidRequest("--database needs --cases.")
    settings = Settings(
        models=models or [],
        workers=workers,
        device=device,
        annotations=annotations,
        state=state,
        api_key_file=api_key_file,
        cases=cases,
        database=database,
    )
    launch(settings, host, port, ssl_certfile, ssl_keyfile, note)


@app.command()
def bento(
    models: Models = None,
    annotations: AnnotationFolder = None,
    cuda: Annotated[bool, Option("--cuda", help="Its container gets NVIDIA's libraries.")] = False,
) -> None:
    """Pack these models and the service with `bentoml build`, and print the Bento's tag."""
    from ..server.bento.build import build_bento
    from ..server.settings import Settings

    tag = build_bento(Settings(models=models or [], device="cpu", annotations=annotations), cuda)
    note(f"Next: bentoml serve {tag}")
    print(tag)
