import json
from pathlib import Path

import pytest

from helpers import unpack

ARCHIVES = sorted(Path(__file__).parent.glob("*/stored.tar.xz"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda archive: archive.parent.name)
def stored(request, tmp_path_factory):
    """The files that a release stored, unpacked for this test file alone."""
    return unpack(request.param, tmp_path_factory.mktemp("stored"))


@pytest.fixture
def recorded(stored):
    return json.loads((stored / "recorded.json").read_text())
