"""The names that a user's program may rely on: routes, metrics, flags and the Python interface."""

import inspect
import typing

import typer.main
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel

import conceptlens
from conceptlens.cli import app


def _http_names(server):
    for path, methods in server.get("/docs.json").json()["paths"].items():
        for method, route in methods.items():
            yield f"{method.upper()} {path}"
            for option in route.get("parameters", []):
                yield f"{method.upper()} {path} {option['name']}"
    for family in text_string_to_metric_families(server.get("/metrics").text):
        yield family.name


def command_flags(command, words="conceptlens"):
    if isinstance(command, typer.Typer):
        command = typer.main.get_command(command)
    yield words
    for option in command.params:
        yield from (f"{words} {flag}" for flag in option.opts if flag.startswith("--"))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_flags(subcommand, f"{words} {name}")


def _python_names(public, path):
    """That name, its parameters or members, and those of the results that it gives."""
    yield path
    inner = {}
    if inspect.isfunction(public):
        yield from (f"{path}({name})" for name in inspect.signature(public).parameters)
        inner[f"{path}()"] = typing.get_type_hints(public).get("return")
    elif inspect.isclass(public):
        fields = getattr(public, "model_fields", {})
        inner = {f"{path}.{name}": field.annotation for name, field in fields.items()}
        for name in {*dir(public), *fields} - {*dir(BaseModel), *dir(Exception)}:
            if not name.startswith("_"):
                yield f"{path}.{name}"
                if not issubclass(public, BaseModel):
                    yield from _python_names(getattr(public, name), f"{path}.{name}")
    for inner_path, annotation in inner.items():
        for result in _results_in(annotation):
            yield from _python_names(result, inner_path)


def _results_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for part in typing.get_args(annotation):
        yield from _results_in(part)


def public_names(server):
    names = {*_http_names(server), *command_flags(app)}
    for name in conceptlens.__all__:
        names.update(_python_names(getattr(conceptlens, name), name))
    return names
