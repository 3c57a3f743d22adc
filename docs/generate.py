"""Write the pages in `docs/reference/` from the code: python docs/generate.py

A test fails while one of them is out of date.
"""

import inspect
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer.main
from fastapi import FastAPI
from pydantic import BaseModel

import conceptlens
from conceptlens.cli import app
from conceptlens.server.app import ROUTERS
from conceptlens_training.methods import METHODS

FOLDER = Path(__file__).with_name("reference")


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    if body := [[_one_line(cell).replace("|", "\\|") for cell in row] for row in rows]:
        lines = [headings, ["---"] * len(headings), *body]
        yield "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _value(value: object) -> str:
    return "" if value in (None, "", [], {}, ()) else f"`{json.dumps(value, default=str)}`"


def _command(name: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for own, each in command.commands.items():
            yield from _command(f"{name} {own}", each)
        return
    context = typer.Context(command, info_name=name)
    yield f"## {name.removeprefix('conceptlens ')}"
    yield f"`{name} {' '.join(command.collect_usage_pieces(context))}`"
    yield inspect.cleandoc(command.help)
    records = (each.get_help_record(context) for each in command.params)
    rows = ((f"`{re.sub(r' <[^|]*>$', '', e[0])}`", e[1]) for e in records if e)
    yield from _table(["Argument", "Meaning"], rows)


def commands() -> Iterator[str]:
    yield "# Commands"
    yield "`conceptlens COMMAND --help` prints the same text."
    yield from _command("conceptlens", typer.main.get_command(app))


def _fields(
    config: BaseModel, table: str = ""
) -> Iterator[tuple[tuple[str, str], tuple[str, str]]]:
    """Yield each setting's table and name, with its default and its meaning."""
    defaults = config.model_dump(mode="json")
    for name, field in type(config).model_fields.items():
        if isinstance(value := getattr(config, name), BaseModel):
            yield from _fields(value, name)
        else:
            inherited = (getattr(e, "model_fields", {}).get(name) for e in type(config).__mro__)
            meaning = next((e.description for e in (field, *inherited) if e and e.description), "")
            yield (table, name), (_value(defaults[name]), meaning)


def settings() -> Iterator[str]:
    yield "# Training settings"
    yield (
        "A config is a TOML file with the settings that you change. One file can serve several"
        " kinds of model, because each kind ignores the tables of the others."
    )
    fields = {
        kind: dict(_fields(METHODS[kind].config_type())) for kind in ("parts", "clap", "icsn")
    }
    keys = dict.fromkeys(key for own in fields.values() for key in own)
    for table in dict.fromkeys(table for table, _ in keys):
        names = [name for own, name in keys if own == table]
        kinds = [kind for kind, own in fields.items() if (table, names[0]) in own]
        yield f"## {table or 'Outside any table'}"
        yield f"They apply to: {', '.join(kinds)}."
        rows = []
        for name in names:
            defaults, meanings = zip(*(fields[kind][table, name] for kind in kinds), strict=True)
            each = "; ".join(f"{kind} {e}" for kind, e in zip(kinds, defaults, strict=True))
            rows.append(
                [f"`{name}`", each if len(set(defaults)) > 1 else defaults[0], meanings[-1]]
            )
        yield from _table(["Setting", "Default", "Meaning"], rows)


def _option(parameter: dict[str, Any]) -> list[str]:
    schema = parameter["schema"]
    own = schema.get("anyOf", [schema])[0]
    values = ", ".join(own.get("enum", ())) or own.get("type", "")
    if own.get("maximum", math.inf) < 10**6:
        values = f"{own['minimum']:g} to {own['maximum']:g}"
    default = "required" if parameter["required"] else _value(schema.get("default"))
    return [f"`{parameter['name']}`", values, default, parameter.get("description", "")]


def routes() -> Iterator[str]:
    yield "# Routes"
    yield (
        "Send an image as the raw body, or as the multipart field `image`. Options go in the query"
        " string. A running server describes each body and answer at `/page/api.html`, and as"
        " OpenAPI at `/docs.json`. It also has `/metrics`, `/livez`, `/readyz`, `/schema.json`"
        " and the routes of the Open Inference Protocol under `/v2`."
    )
    server = FastAPI()
    for router in ROUTERS:
        server.include_router(router)
    for path, methods in server.openapi()["paths"].items():
        for method, route in methods.items():
            yield f"## {method.upper()} {path}"
            yield route.get("description", "")
            options = (each for each in route.get("parameters", ()) if each["in"] != "path")
            yield from _table(["Option", "Values", "Default", "Meaning"], map(_option, options))


def _function(name: str, function: Any) -> Iterator[str]:
    signature = inspect.signature(function)
    plain = [
        e.replace(annotation=e.empty) for e in signature.parameters.values() if e.name != "self"
    ]
    result = re.sub(r"(\w+\.)+", "", inspect.formatannotation(signature.return_annotation))
    yield f"## {name}"
    yield f"```python\n{name}{inspect.Signature(plain)} -> {result}\n```"
    yield inspect.getdoc(function) or ""


def python() -> Iterator[str]:
    yield "# The Python interface"
    yield (
        "These names, with the objects that they return, are the public interface. Submodules and"
        " `conceptlens_training` are private. Every failure is a `conceptlens.ConceptLensError`"
        " with a `code`. Later releases add fields, so read them by name."
    )
    for name in conceptlens.__all__:
        if inspect.isfunction(function := getattr(conceptlens, name)):
            yield from _function(f"conceptlens.{name}", function)
    yield "## conceptlens.Model"
    yield f"{inspect.getdoc(conceptlens.Model)} A model has a `name` and a `version`."
    for name, method in vars(conceptlens.Model).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            yield from _function(f"model.{name}", method)
    yield "## conceptlens.Prediction"
    fields = conceptlens.Prediction.model_fields
    yield from _table(["Field", "Meaning"], ((f"`{n}`", e.description) for n, e in fields.items()))


def pages() -> dict[Path, str]:
    note = "<!-- docs/generate.py writes this page. -->\n"
    return {
        FOLDER / f"{page.__name__}.md": note + "\n\n".join(filter(None, page())) + "\n"
        for page in (commands, settings, routes, python)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
