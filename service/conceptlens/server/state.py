"""How a route finds this worker's engine."""

from starlette.requests import Request

from ..engine import Engine
from ..runtime.model import Model


def engine_and_model(request: Request, name: str | None) -> tuple[Engine, Model]:
    engine: Engine = request.app.state.engine
    model = engine.choose(name)
    request.scope["conceptlens.model"] = model.id.name  # for the metrics and the log
    return engine, model
