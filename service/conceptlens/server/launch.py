"""Starts BentoML for `conceptlens serve`, after the checks that it would fail obscurely."""

import os
import socket
import tempfile
from collections.abc import Callable

from ..errors import InvalidRequest
from ..settings import Settings
from .catalogue import load_models


def _free_address(host: str, port: int) -> str:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        socket.create_server(address[:2], family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise InvalidRequest(f"Can't listen on {host} port {port}: {cause}.") from error
    return str(address[0])


def launch(settings: Settings, host: str, port: int, note: Callable[[str], None]) -> None:
    address, models = _free_address(host, port), load_models(settings)
    for model in models.values():
        note(f"Serving {model.name} {model.version} with {model.info().provider}.")
    absolute = {
        "models": [str(model._folder) for model in models.values()],
        "annotations": settings.annotations and settings.annotations.absolute(),
    }
    del models, model  # only the workers need them
    # A home of its own, or a second server would wipe this one's metrics.
    with tempfile.TemporaryDirectory(prefix="conceptlens-") as home:
        os.environ.update(
            settings.model_copy(update=absolute).to_environment(),
            BENTOML_HOME=home,
            BENTOML_DO_NOT_TRACK="true",
        )
        import bentoml
        from bentoml._internal.log import configure_server_logging

        configure_server_logging()
        service = f"{__package__}.service:ConceptLens"
        bentoml.serve(service, host=address, port=port, working_dir=home, blocking=True)
