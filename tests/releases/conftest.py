import pytest

from helpers import RELEASES, unpack_release


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of one frozen release."""
    return request.param


@pytest.fixture(scope="module")
def stored(release, tmp_path_factory):
    """The files that the release stored, unpacked for this test file alone."""
    return unpack_release(release, tmp_path_factory.mktemp("stored"))
