"""What is recorded of a release, through its public interface alone.

`freeze.py` calls these with the release's code, and the tests call them with today's.
"""

import base64
import inspect
import io
import json
import typing

import numpy as np
import typer.main
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel

import conceptlens
from conceptlens.cli import app
from helpers import command

SERVED = {  # each model's image
    "discs": "probes/disc.png",
    "marks": "probes/mark.png",
    "measuring": "probes/disc.png",
    "shapes": "probes/shape.png",
    "tomato": "probes/disc.png",
    "pneumonia": "probes/mark.png",
    "chestxray14": "probes/mark.png",
    "ecr": "probes/shape.png",
}
SHIPPED = ("tomato", "pneumonia", "chestxray14", "ecr")

TRAININGS = {  # commands that run in the folder of stored files
    "clap": "train clap data/discs.csv --config configs/clap.toml",
    "icsn": "train icsn data/shapes --config configs/icsn.toml",
    "clap-from": "train clap data/discs.csv --from bundles/discs --steps 4",
    "icsn-from": "train icsn data/shapes --from bundles/shapes --steps 3",
    "clap-revised": "revise runs/finished --feedback feedback/clap.json --data data/discs.csv",
    "icsn-revised": "revise bundles/shapes --feedback feedback/icsn.json --data data/shapes"
    " --steps 8",
}
UNFINISHED = ("clap", "icsn", "icsn-revised")
SCORING = "score data/archive --model bundles/marks --workers 1 --tags PatientID --out jobs/r.csv"


def thumbnail(png):
    """A picture as its size and 4 x 4 mean colours, from 0 to 1."""
    image = Image.open(io.BytesIO(png)).convert("RGB")
    small = np.asarray(image.resize((4, 4), Image.Resampling.BOX)) / 255
    return {"size": list(image.size), "thumbnail": small.round(3).ravel().tolist()}


def without_files(value):
    """JSON with a thumbnail in the place of each PNG file."""
    if isinstance(value, list):
        return [without_files(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        name: thumbnail(base64.b64decode(each)) if name == "png" else without_files(each)
        for name, each in value.items()
    }


def _answer(response):
    media_type = response.headers["content-type"].partition(";")[0]
    answer = {"status": response.status_code, "type": media_type}
    if not response.is_success:
        answer["error"] = response.json()["error"]["code"]
    elif media_type == "application/json":
        answer["body"] = without_files(response.json())
    elif response.url.params.get("caption") == "false":  # a caption depends on the fonts
        answer["picture"] = thumbnail(response.content)
    return answer


def route_answers(server, stored, name):
    """By request, what the server answers about one model."""
    image = (stored / SERVED[name]).read_bytes()
    info = server.get(f"/models/{name}").json()
    concept, label = info["concepts"][0], info["labels"][0]["name"]
    used = [slot["slot"] for slot in concept.get("slots", []) if slot["share"]]
    value = used[0] if used else 0.5
    id, small = concept["id"], "size=64&caption=false"
    uploads = [
        "/predict?",
        "/predict/batch?",
        "/preview?size=64&",
        f"/traverse?concept={id}&steps=2&format=json&{small}&",
        f"/traverse?concept={id}&steps=2&format=json&view=change&span=posterior&{small}&",
        f"/traverse?concept=s0&steps=2&format=json&view=reconstruction&{small}&",
        f"/traverse?concept={id}&steps=2&format=gif&",
        "/traverse?concept=c99&",
        "/locate?",
        "/locate?format=json&",
        f"/locate?format=json&concept={id}&",
        f"/intervene?set={id}:{value}&",
        f"/intervene?set={id}:{value}&format=png&{small}&",
        f"/counterfactual?label={label}&",
        f"/counterfactual?label={label}&present=false&",
    ]
    paths = [
        f"/models/{name}",
        f"/models/{name}/card",
        f"/models/{name}/sample?label={label}&{small}",
        f"/models/{name}/concepts/{id}/traversal?steps=2&format=json&{small}",
        f"/models/{name}/concepts/{id}/slots/{int(value)}?{small}",
    ]
    answers = {f"GET {path}": _answer(server.get(path)) for path in paths}
    for path in uploads:
        url = f"{path}model={name}"
        answers[f"POST {url}"] = _answer(server.post(url, files={"image": image}))
    # The provider is the machine's, and the figures in a shipped card may be measured again.
    del answers[f"GET /models/{name}"]["body"]["provider"]
    if name in SHIPPED:
        del answers[f"GET /models/{name}"]["body"]["about"]
    return answers


def route_options(server):
    """Each route's options from OpenAPI, and each metric's labels."""
    routes = {}
    for path, methods in server.get("/docs.json").json()["paths"].items():
        for method, route in methods.items():
            routes[f"{method.upper()} {path}"] = {
                option["name"]: {
                    "in": option["in"],
                    "required": option["required"],
                    "default": option["schema"].get("default"),
                    "choices": dict.fromkeys(option["schema"].get("enum", []), True),
                }
                for option in route.get("parameters", [])
            }
    return routes


def metric_labels(server):
    return {
        sample.name: sorted(sample.labels)
        for family in text_string_to_metric_families(server.get("/metrics").text)
        for sample in family.samples
    }


def _leaves(annotation):
    """What a type is made of: `list[Frame] | None` of Frame and None; a Literal, of its values."""
    parts = typing.get_args(annotation)
    return [leaf for part in parts for leaf in _leaves(part)] if parts else [annotation]


def _flag(parameter):
    leaves = _leaves(parameter.type_descriptor.annotation)
    return {
        "required": parameter.required,
        "default": None if parameter.default is None else str(parameter.default),
        "repeats": parameter.multiple or parameter.nargs == -1,
        "switch": getattr(parameter, "is_flag", False),
        "variable": parameter.envvar,
        "choices": {leaf: True for leaf in leaves if isinstance(leaf, str)},
    }


def command_flags(command=None, words="conceptlens"):
    """By command: its arguments under their positions, and its flags."""
    command = command or typer.main.get_command(app)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    flags = {str(position): _flag(each) for position, each in enumerate(arguments)}
    for option in command.params:
        if option not in arguments:
            flags |= dict.fromkeys(option.opts + option.secondary_opts, _flag(option))
    found = {words: flags}
    for name, subcommand in getattr(command, "commands", {}).items():
        found |= command_flags(subcommand, f"{words} {name}")
    return found


def _parameters(function):
    return {
        each.name: {
            "position": None if each.kind == each.KEYWORD_ONLY else position,
            "required": each.default is each.empty,
            "default": None if each.default is each.empty else repr(each.default),
        }
        for position, each in enumerate(inspect.signature(function).parameters.values())
    }


def _members(cls):
    """Its public methods with their parameters, and its other public attributes."""
    names = {*dir(cls), *getattr(cls, "model_fields", ())} - {*dir(BaseModel), *dir(Exception)}
    members = {name: getattr(cls, name, None) for name in sorted(names) if name[0] != "_"}
    return {
        name: _parameters(member) if inspect.isfunction(member) else {}
        for name, member in members.items()
    }


def _result_classes(annotation, path):
    """The members of a result and of the results inside it, by the path that leads to each."""
    found = {}
    for leaf in _leaves(annotation):
        if inspect.isclass(leaf) and issubclass(leaf, BaseModel):
            found[path] = _members(leaf)
            for name, field in leaf.model_fields.items():
                found |= _result_classes(field.annotation, f"{path}.{name}")
    return found


def python_interface():
    """The names in `__all__`, and the classes of what their functions and methods give."""
    found, functions = {}, []
    for name in conceptlens.__all__:
        public = getattr(conceptlens, name)
        if inspect.isclass(public):
            found[name] = _members(public)
            functions += [getattr(public, each, None) for each in found[name]]
        else:
            found[name] = _parameters(public)
            functions.append(public)
    for function in filter(inspect.isfunction, functions):
        result = typing.get_type_hints(function).get("return")
        found |= _result_classes(result, f"{function.__qualname__}()")
    return found


def train(name, stored, out):
    """Runs or resumes one of the trainings. Gives what it printed, and the losses of each step."""
    flags = ["--out", out, "--device", "cpu"]
    if TRAININGS[name].startswith("revise"):
        flags.append("--json")
    done = command(*TRAININGS[name].split(), *flags, cwd=stored)
    log = stored / out / "log.jsonl"
    entries = map(json.loads, log.read_text().splitlines()) if log.exists() else []
    losses = {f"{each['stage']} {each['step']}": each["loss"] for each in entries}
    return done, {"losses": losses, "figures": json.loads(done.stdout or "{}")}
