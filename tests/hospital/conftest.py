import glob
import os
import shutil
import subprocess
import tempfile
import uuid

import pytest

from conceptlens.bundle.manifest import IntendedUse
from conceptlens.bundle.store import Bundle
from conceptlens.runtime.model import load_model
from listener_bench import Bench
from load import free_port


@pytest.fixture(scope="session")
def postgres():
    """The URL of a real PostgreSQL on loopback, without a database's name."""
    programs = max(glob.glob("/usr/lib/postgresql/*/bin"), default=None)
    if not programs:
        pytest.skip("needs PostgreSQL")
    user = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "postgres")

        def run(program, *arguments):
            subprocess.run(
                [f"{programs}/{program}", "-D", folder, *arguments], check=True, cwd="/", **user
            )

        port = free_port()
        run("initdb", "--auth=trust", "--username=lens", "--encoding=UTF8", "--no-sync")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-p {port} -h 127.0.0.1 -k ''")
        yield f"postgresql://lens@127.0.0.1:{port}"
        run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """None, or the URL of a new database."""
    if request.param == "sqlite":
        return None
    import psycopg

    server, name = request.getfixturevalue("postgres"), f"d{uuid.uuid4().hex}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server}/{name}"


@pytest.fixture(scope="session")
def versions(marks_bundle, made_once):
    """Two versions of `marks` for frontal views. The second never reports the label `dark`."""

    def fill(folder):
        first = Bundle.read(marks_bundle).changed({}, intended_use=IntendedUse(view=("PA",)))
        first.write(folder / "first/marks")
        labels = [
            label.model_copy(update={"reported": label.name != "dark"})
            for label in first.manifest.labels
        ]
        first.changed({}, labels=labels).write(folder / "second/marks")

    folder = made_once("versions", fill)
    return [load_model(folder / name / "marks", threads=1) for name in ("first", "second")]


@pytest.fixture
def bench(versions, tmp_path):
    with Bench(tmp_path / "store", versions[0]) as made:
        yield made
