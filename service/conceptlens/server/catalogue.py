"""The models that a server offers."""

from ..bundle.store import shipped
from ..errors import InvalidRequest, NotFound
from ..runtime.model import Model, load_model
from ..runtime.reference import warm_and_check
from .settings import Settings


def load_models(settings: Settings) -> dict[str, Model]:
    models: dict[str, Model] = {}
    # The review page opens on the first model, and anyone can judge the drawn shapes of `ecr`.
    usual = sorted(shipped().values(), key=lambda folder: folder.name != "ecr")
    for source in settings.models or map(str, usual):
        # One thread for each run: requests and workers share out the cores between them.
        model = load_model(source, settings.device, settings.annotations, threads=1)
        warm_and_check(model)
        model.info()  # the first call scores the samples, which would hold up the event loop
        if model.id.name in models:
            raise InvalidRequest(f"Two models are named {model.id.name!r}. Rename one's folder.")
        models[model.id.name] = model
    if not models:
        raise NotFound("There is no model to serve. Give a bundle folder.")
    return models
