"""Starts BentoML for `conceptlens serve`, after the checks that it would fail obscurely."""

import os
import ssl
import tempfile
from collections.abc import Callable
from pathlib import Path

from ...bundle.store import find
from ...errors import InvalidRequest
from ...util.addresses import free_address, is_loopback
from ..access import make_key, read_keys
from ..settings import Settings


def _check_certificate(certificate: Path | None, key: Path | None) -> None:
    if key and not certificate:
        raise InvalidRequest("--ssl-keyfile needs --ssl-certfile.")
    if certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise InvalidRequest(
                f"TLS needs a certificate and its unencrypted key, both as PEM: {error.strerror}."
            ) from error


def _usual_state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "conceptlens")


def launch(
    settings: Settings,
    host: str,
    port: int,
    certificate: Path | None,
    key: Path | None,
    note: Callable[[str], None],
) -> None:
    address = free_address(host, port)
    _check_certificate(certificate, key)
    has_keys = bool(read_keys(settings.api_key_file))
    if settings.cases and not (is_loopback(address) or has_keys):
        raise InvalidRequest(
            "Cases are patients' data. On any address but loopback they need API keys of your own."
        )
    in_container = Settings.from_environment().container
    fragment = "" if has_keys or in_container else f"#key={make_key()}"
    state = settings.state or (None if in_container else _usual_state_folder())
    absolute = {  # the workers run in another folder
        "models": [str(find(model)) for model in settings.models],
        "annotations": settings.annotations and settings.annotations.absolute(),
        "state": state and state.absolute(),
        "api_key_file": settings.api_key_file and settings.api_key_file.absolute(),
        "cases": settings.cases and settings.cases.absolute(),
    }
    tls = [str(file.absolute()) if file else None for file in (certificate, key)]
    # A home of its own, or a second server would wipe this one's metrics.
    with tempfile.TemporaryDirectory(prefix="conceptlens-") as home:
        os.environ.update(
            settings.model_copy(update=absolute).to_environment(),
            BENTOML_HOME=home,
            BENTOML_DO_NOT_TRACK="true",
        )
        import bentoml

        shown = f"[{host}]" if ":" in host else host
        scheme = "https" if certificate else "http"
        note(f"Starting. The review page will be at {scheme}://{shown}:{port}/{fragment}")
        bentoml.serve(
            f"{__package__}.service:ConceptLens",
            host=address,
            port=port,
            working_dir=home,
            ssl_certfile=tls[0],
            ssl_keyfile=tls[1],
            blocking=True,
        )
