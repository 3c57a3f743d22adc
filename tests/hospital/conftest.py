import glob
import os
import shutil
import subprocess
import tempfile
import uuid

import pytest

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
