"""The log: one JSON object on each line of stdout. It quotes nothing that a request holds."""

import logging
import os
import re
import traceback
import warnings
from contextlib import suppress
from datetime import UTC, datetime

from pydantic_core import to_json

# A caller's id is kept only if it looks random: any other might be a file's name or a patient's id.
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


def request_id(given: str) -> str:
    return given if _RANDOM_ID.fullmatch(given) else os.urandom(16).hex()


def log(level: str, message: str, **fields: object) -> None:
    """One write, so that workers' lines don't mix."""
    entry = {"time": datetime.now(UTC), "level": level, "message": message, "pid": os.getpid()}
    with suppress(OSError):  # a full disk or a closed pipe mustn't fail the request
        os.write(1, to_json(entry | fields) + b"\n")


def describe_failure(error: BaseException) -> dict[str, str]:
    """Where it happened, but not its message: that might quote the request."""
    stack = "".join(traceback.format_tb(error.__traceback__))
    return {"exception": type(error).__name__, "stack": stack}


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        message = record.getMessage().encode(errors="replace").decode()
        fields = describe_failure(error) if error else {}
        log(record.levelname.lower(), message, logger=record.name, **fields)


def _log_warning(_message: object, kind: type[Warning], file: str, line: int, *_: object) -> None:
    """Where it arose, but not its message: a library may quote a patient's name."""
    log("warning", kind.__name__, source=f"{file}:{line}")


def take_over_logging() -> None:
    warnings.showwarning = _log_warning  # type: ignore[assignment]
    for name in ("bentoml", "uvicorn.error", "circus"):
        logging.getLogger(name).handlers.clear()
        logging.getLogger(name).propagate = True
    logging.root.handlers = [_Handler()]
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL + 1)  # it quotes the body
