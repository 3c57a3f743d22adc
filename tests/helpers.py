"""Generated images, and the real command and server, for tests."""

import contextlib
import io
import re
import ssl
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
from PIL import Image, ImageDraw
from prometheus_client.parser import text_string_to_metric_families

import forked
from conceptlens.bundle.graphs import Familiarity
from conceptlens.evaluation.encoding import encode_all
from load import free_port, running

ROOT = Path(__file__).parents[1]
MODELS = ROOT / "tests/models.tar.xz"
NEW_PYTHON = (sys.executable, "-m", "conceptlens")
COLOURS = {"red": (200, 50, 40), "green": (50, 170, 60), "blue": (50, 80, 210)}


def disc(colour, seed, side=64):
    """A disc of that colour, of random size and place, on grey."""
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (side, side), (int(random.integers(110, 150)),) * 3)
    x, y, radius = *random.uniform(0.4, 0.6, 2) * side, random.uniform(0.2, 0.3) * side
    fill = tuple(int(c) for c in COLOURS[colour] + random.integers(-25, 25, 3))
    ImageDraw.Draw(image).ellipse((x - radius, y - radius, x + radius, y + radius), fill)
    noisy = np.asarray(image) + random.normal(0, 3, (side, side, 1))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def marks(bright, dark, seed):
    """A grey image with a bright square on the left, a dark one on the right, both or neither."""
    random = np.random.default_rng(seed)
    pixels = random.normal(128, 6, (64, 64))
    top = random.integers(14, 30)
    pixels[top : top + 18, 8:26] += 90 * bright
    pixels[top : top + 18, 38:56] -= 90 * dark
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_discs(folder):
    """Class folders of coloured discs."""
    for number, colour in enumerate(COLOURS):
        (folder / colour).mkdir()
        for index in range(200):
            disc(colour, 1000 * number + index).save(folder / colour / f"{index}.png")


def write_marks(folder):
    """Grey and multi-label, with patients, a rare label and some unknown cells."""
    lines = ["file,bright,dark,rare,patient,sex"]
    for index in range(500):
        bright, dark, patient = index % 2, index // 2 % 2, index // 5
        marks(bright, dark, index).save(folder / f"{index}.png")
        known = "" if bright and index % 3 == 0 else bright
        rare = int(index % 23 == 0)
        lines.append(f"{index}.png,{known},{dark},{rare},p{patient},{'FM'[patient % 2]}")
    (folder / "labels.csv").write_text("\n".join(lines))


def unpack(archive, folder):
    with tarfile.open(archive) as content:
        content.extractall(folder, filter="data")
    return folder


def encoded(image, format="PNG", **options):
    content = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        content, format, **options
    )
    return content.getvalue()


def command(*arguments, succeeds=True, program=None, **options):
    """Runs `conceptlens`, or another `program`, to its end."""
    if program:
        line = [*program, *map(str, arguments)]
        done = subprocess.run(line, capture_output=True, text=True, timeout=600, **options)
    else:
        done = forked.run(arguments, timeout=600, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done


def torchrun(processes):
    address = ("--master-addr", "127.0.0.1", "--master-port", str(free_port()))
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={processes}",
        *address,
    ]


def train_in_two_processes(arguments, run, killed_at=None):
    """Returns what they printed. With `killed_at`, both are killed once the run has that file."""
    with tempfile.TemporaryDirectory() as streams:
        group = forked.start_group([*arguments, "--out", run], Path(streams), free_port())
        try:
            if killed_at:
                eventually((run / killed_at).exists, seconds=240)
            else:
                eventually(lambda: not any(each.is_alive() for each in group), seconds=600)
        finally:
            for each in group:
                each.kill()
                each.join()
        printed = Path(streams, "stderr").read_text()
    assert [each.exitcode for each in group] == [-9 if killed_at else 0] * 2, printed
    return printed


@contextlib.contextmanager
def serving(*arguments, program=NEW_PYTHON, trust=None, port=None, **options):
    """A client of a real server on loopback. `client.log()` is what the server has printed.

    With `trust`, a certificate, it speaks HTTPS. If the server made a key, the client sends it, and
    `client.key` is that key.
    """
    port = port or free_port()
    url = f"http{'s' * bool(trust)}://127.0.0.1:{port}"
    verify = ssl.create_default_context(cafile=trust) if trust else True
    serve = [*program, "serve", *arguments, "--port", port]
    with (
        httpx.Client(base_url=url, timeout=120, trust_env=False, verify=verify) as client,
        running(serve, lambda: client.get("/readyz", timeout=5), **options) as server,
        closing(client),  # first: an open TLS connection holds up the server's stop for 30 s
    ):
        client.log, client.process = server.log.read_text, server.process
        made = re.search(r"#key=(\w+)", client.log())
        client.key = made and made[1]
        if made:
            client.headers["Authorization"] = f"Bearer {client.key}"
        yield client


def eventually(condition, seconds=90):
    """The first true value that `condition` gives."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


def total(server, name, /, **labels):
    """The sum of a metric's series that have those labels."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(server.get("/metrics").text)
        for sample in family.samples
        if sample.name == f"conceptlens_{name}" and labels.items() <= sample.labels.items()
    )


class Quiet:
    """A reporter for training that keeps its notes."""

    def __init__(self):
        self.notes = []
        self.note = self.notes.append

    def task(self, title, done=0):
        return lambda done, total: None


def trained(kind, data, out, config=None, start=None, device="cpu", **settings):
    """Trains in this process, and returns the notes."""
    from conceptlens_training.train import train

    reporter = Quiet()
    train(kind, data, out, config, settings, start, device, reporter)
    return reporter.notes


def exported(run, out):
    from conceptlens_training.export.bundle import export

    export(run, out, None, False, Quiet())
    return out


def declined(model, images):
    """The share that the test for counterexamples declines. The distances may catch them too."""
    inner = model._model
    features = encode_all(inner, [np.stack([inner.read(each).pixels for each in images])]).features
    stored = Familiarity.of(inner.bundle.files["familiarity.onnx"])
    return np.mean(features @ stored.tests[:, -1] + stored.offsets[-1] > 1)
