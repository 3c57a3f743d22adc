"""The models that a server offers."""

from pathlib import Path

from ..bundle.store import shipped
from ..engine.gpu_process import graph_opener
from ..errors import InvalidRequest, NotFound
from ..runtime.model import Model, load_model
from ..runtime.reference import warm_and_check
from ..runtime.sessions import Graph
from .settings import Settings

_FIRST = "leaves"  # the review page opens on the first model, and anyone can judge a leaf


def load_checked(source: str, settings: Settings, whole: bool, copy: Path | None = None) -> Model:
    """Unless the `whole` is checked, the graphs that only draw stay closed until they are used."""
    # One thread for each run: requests and workers share out the cores between them.
    opener = graph_opener(*settings.shared_gpus, settings.device) if settings.shared_gpus else Graph
    model = load_model(source, settings.device, settings.annotations, 1, copy, opener)
    warm_and_check(model, only=None if whole else model.graphs.opened)
    return model


def load_models(settings: Settings, whole: bool = True) -> list[Model]:
    """Folders with the same name are versions of one model."""
    models: list[Model] = []
    usual = sorted(shipped().values(), key=lambda folder: folder.name != _FIRST)
    for source in settings.models or map(str, usual):
        model = load_checked(source, settings, whole)
        if any(each.id == model.id for each in models):
            raise InvalidRequest(
                f"Two models are named {model.id.name!r}, and are the same version. Give one."
            )
        models.append(model)
    if not models:
        raise NotFound("There is no model to serve. Give a bundle folder.")
    return models
