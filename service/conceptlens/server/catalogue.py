"""The models that a server offers."""

from ..bundle.store import shipped
from ..errors import InvalidRequest, NotFound
from ..explain.model import Model, load
from ..explain.reference import warm_and_check
from ..settings import Settings


def load_models(settings: Settings) -> dict[str, Model]:
    models: dict[str, Model] = {}
    # The review page opens on the first model, and anyone can judge the drawn shapes of `ecr`.
    usual = sorted(shipped().values(), key=lambda folder: folder.name != "ecr")
    for source in settings.models or map(str, usual):
        # One thread for each run: requests and workers share out the cores between them.
        model = load(source, device=settings.device, annotations=settings.annotations, threads=1)
        warm_and_check(model._predictor)
        if models.setdefault(model.name, model) is not model:
            raise InvalidRequest(f"Two models are named {model.name!r}. Rename one's folder.")
    if not models:
        raise NotFound("There is no model to serve. Give a bundle folder.")
    return models


def choose(models: dict[str, Model], name: str | None) -> Model:
    if not name and len(models) == 1:
        return next(iter(models.values()))
    if not name:
        raise InvalidRequest(f"Choose a model with ?model=. Served: {', '.join(models)}.")
    if name not in models:
        raise NotFound(f"There is no model {name[:80]!r}. Served: {', '.join(models)}.")
    return models[name]
