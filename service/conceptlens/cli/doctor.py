"""The command that checks a machine."""

import json
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import chain
from typing import TYPE_CHECKING, get_args

import typer

from ..choices import Kind
from ..util.terminal import note, show_table
from .options import Json

if TYPE_CHECKING:
    from .checks import Check

app = typer.Typer()


def _training_checks() -> Iterator["Check"]:
    from .checks import Check, attempt, has_a_gpu

    if not all(find_spec(name) for name in ("torch", "timm")):
        detail = "The extra named train isn't installed."
        yield Check(area="training", name="torch", state="skipped", detail=detail)
        return
    from conceptlens_training.checkup import check_training

    for kind in get_args(Kind):
        yield attempt(
            "training", kind, partial(check_training, kind, "cuda" if has_a_gpu() else "cpu")
        )


@app.command()
def doctor(as_json: Json = False) -> None:
    """Check this machine's providers, decoders, shipped models and training, and time them."""
    from .checks import decoder_checks, machine_checks, model_checks

    note("Checking. This takes about a minute, and connects to nothing.")
    checks = list(chain(machine_checks(), decoder_checks(), model_checks(), _training_checks()))
    failed = [each.name for each in checks if each.state == "failed"]
    if as_json:
        print(json.dumps({"ok": not failed, "checks": [each.model_dump() for each in checks]}))
    else:
        rows = [[each.area, each.name, each.state, each.detail] for each in checks]
        show_table([["Area", "Check", "State", "Detail"], *rows])
    if skipped := [each.name for each in checks if each.state == "skipped"]:
        note(f"Not covered: {', '.join(skipped)}.")
    note(f"Failed: {', '.join(failed)}." if failed else "No check failed.")
    if failed:
        raise typer.Exit(1)
