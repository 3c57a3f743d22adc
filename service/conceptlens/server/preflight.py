"""Tries the settings before any worker starts: BentoML would restart a failing one forever."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from ..settings import Settings


def _try_out(settings: Settings) -> list[str]:
    from .access import read_keys
    from .catalogue import load_models

    read_keys(settings.api_key_file)
    notes = []
    for model in load_models(settings).values():
        why_cpu = model._predictor.graphs["encoder"].why_cpu
        reason = f", because {why_cpu}" if why_cpu and settings.device == "auto" else ""
        notes.append(f"Serving {model.name} {model.version} with {model.info().provider}{reason}.")
        if not model._predictor.manifest.reference:
            notes.append(f"{model.name} has no reference outputs to check. Export it again.")
    return notes


def preflight(settings: Settings) -> list[str]:
    """What to tell the operator. In a process of its own, which takes its memory with it."""
    # The process is given this one's path, from which BentoML has taken a Bento's folder again.
    sys.path.append(str(Path(__file__).parents[__name__.count(".")]))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_try_out, settings).result()
