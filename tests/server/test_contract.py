"""Generated requests against the OpenAPI spec, and a short run of the soak benchmark."""

import sys
from pathlib import Path

from helpers import ROOT, command, disc, encoded, serving

# The spec can't say which bytes are an image or which concepts exist, so valid-looking requests
# may rightly be refused.
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)
HOOKS = """
import schemathesis

@schemathesis.hook
def before_call(context, case, **options):
    '''Half of the requests get a real model and image, to reach past the first refusal.'''
    if len(repr((case.query, case.path_parameters, case.body))) % 2:
        known = {{"name": "ecr", "id": "c0", "slot": 0}}
        case.path_parameters = {{name: known[name] for name in case.path_parameters or ()}}
        if isinstance(case.query, dict):
            case.query.pop("model", None)
            real = {{"concept": "c0", "label": "warm", "set": "c0:0"}}
            taken = {{each.name for each in case.operation.query}}
            case.query = {{name: x for name, x in (case.query | real).items() if name in taken}}
        if case.method == "POST":
            case.body, case.media_type = {image!r}, "application/octet-stream"
"""


def test_schemathesis_finds_no_fault(tmp_path, monkeypatch):
    (tmp_path / "hooks.py").write_text(HOOKS.format(image=encoded(disc("red", 1))))
    monkeypatch.setenv("SCHEMATHESIS_HOOKS", "hooks")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with serving("ecr", "--annotations", tmp_path) as server:
        options = f"--checks {CHECKS} --phases fuzzing --max-examples 25 --seed 1"
        program = [Path(sys.executable).with_name("schemathesis")]
        command(
            "run",
            server.base_url.join("docs.json"),
            *options.split(),
            program=program,
            cwd=tmp_path,
        )
        assert '"route":"/traverse","model":"ecr","status":200' in server.log()


def test_mixed_requests_each_get_their_own_answer():
    done = command(ROOT / "benchmarks/soak.py", "--requests", 600, program=[sys.executable])
    assert "wrong answers: 0" in done.stdout
