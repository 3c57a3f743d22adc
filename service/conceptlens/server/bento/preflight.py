"""Tries the settings before any worker starts: BentoML would restart a failing one forever."""

import json
from contextlib import closing

from ...util.workers import WorkerProcess
from ..settings import Settings


def preflight() -> list[str]:
    """What to tell the operator. In a process of its own, which takes its memory with it."""
    with closing(WorkerProcess(__name__)) as process:
        return json.loads(process.ask(b""))


def handle(request: bytes) -> bytes:
    """The process's side: reads the keys and loads the models, as a worker will."""
    from ..access import read_keys
    from ..catalogue import load_models

    settings = Settings.from_environment()
    read_keys(settings.api_key_file)
    notes = []
    if settings.cases:
        from ...cases.opening import open_store

        notes.append(open_store(settings.cases, settings.database).in_words())
    for model in load_models(settings):
        name = model.id.name
        why_cpu = model.graphs["encoder"].why_cpu
        reason = f", because {why_cpu}" if why_cpu and settings.device == "auto" else ""
        notes.append(f"Serving {name} {model.id.version} with {model.provider}{reason}.")
        if not model.manifest.reference:
            notes.append(f"{name} has no reference outputs to check. Export it again.")
    return json.dumps(notes).encode()
