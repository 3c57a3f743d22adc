"""Runs the `conceptlens` command in a process of its own, without the seconds that imports take.

Each process is forked from a server that has imported the libraries once. Tests of what a command
imports, or of how it was installed, start a new Python instead.
"""

import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

_FOR_SERVING = [
    "conceptlens.cli",
    "conceptlens.api",
    "conceptlens.scoring.job",
    "conceptlens.listener.running",
]
_FOR_TRAINING = [
    "conceptlens_training.train",
    "conceptlens_training.export.bundle",
    "quick_exports",
    "torch.utils.tensorboard",
    "timm",
    "transformers.models.resnet.modeling_resnet",
]
_forks = multiprocessing.get_context("forkserver")


def preload(for_training):
    _forks.set_forkserver_preload(_FOR_SERVING + _FOR_TRAINING * for_training)


def _be_the_command(arguments, folder, environment, streams):
    from conceptlens.cli import main

    gc.freeze()  # or each collection would copy all the pages that are shared with the server
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, name in enumerate(("stdout", "stderr"), start=1):
        os.dup2(os.open(streams / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    sys.argv = ["conceptlens", *arguments]
    main()


def start(arguments, streams, cwd=None, env=None):
    """A running command. What it prints goes to `stdout` and `stderr` in the folder `streams`."""
    given = list(map(str, arguments)), cwd or Path.cwd(), dict(env or os.environ), streams
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):  # for the preloading
        forkserver.ensure_running()
    process = _forks.Process(target=_be_the_command, args=given)
    process.start()
    return process


def run(arguments, timeout, **options):
    """As `subprocess.run`, with the output captured as text. Its standard input is empty."""
    with tempfile.TemporaryDirectory() as folder:
        process = start(arguments, Path(folder), **options)
        try:
            process.join(timeout)
            if process.exitcode is None:
                raise subprocess.TimeoutExpired(arguments, timeout)
        finally:
            process.kill()
        printed = [Path(folder, name).read_text() for name in ("stdout", "stderr")]
    return subprocess.CompletedProcess(arguments, process.exitcode, *printed)


def start_group(arguments, streams, port):
    """Two processes of one command, with the variables that torchrun would give them."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [{"WORLD_SIZE": "2", "RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    return [start(arguments, streams, env=os.environ | meeting | own) for own in ranks]
