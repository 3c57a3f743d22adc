"""Two versions of one name, and a swap of the default under load."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

import conceptlens
from helpers import disc, encoded, eventually, serving

IMAGE = encoded(disc("red", 1))


def test_a_default_is_swapped_and_swapped_back_with_no_failed_request(
    bundle, frozen, marks_bundle, tmp_path
):
    sources = (bundle, frozen / "bundles/measuring", marks_bundle)
    old, new, later = (conceptlens.load(each).version for each in sources)
    folders = [shutil.copytree(each, tmp_path / f"{n}/lens") for n, each in enumerate(sources[:2])]
    stop = threading.Event()

    def version(**query):
        answer = httpx.post(
            f"{server.base_url}/predict", params=query, content=IMAGE, trust_env=False
        )
        return answer.raise_for_status().json()["model"]["version"]

    def keep_asking():
        seen = set()
        while not stop.is_set():
            seen.add(version())
        return seen

    def make_default(wanted):
        server.put("/models/lens/default", json={"version": wanted}).raise_for_status()
        eventually(lambda: {version() for _ in range(12)} == {wanted})

    with serving(*folders, "--workers", 2) as server, ThreadPoolExecutor(2) as pool:
        askers = [pool.submit(keep_asking) for _ in range(2)]
        try:
            assert (version(), version(version=new)) == (old, new)
            make_default(new)
            shutil.rmtree(folders[0])
            shutil.copytree(marks_bundle, folders[0])
            sound = (folders[0] / "encoder.onnx").read_bytes()
            (folders[0] / "encoder.onnx").write_bytes(sound[:-1])
            refused = server.put("/models/lens/default", json={"version": later})
            assert refused.is_error and "encoder.onnx" in refused.text and version() == new
            (folders[0] / "encoder.onnx").write_bytes(sound)
            make_default(later)
            make_default(old)
        finally:
            stop.set()
        assert set.union(*(each.result() for each in askers)) == {old, new, later}
        assert server.post("/predict?version=00000000", content=IMAGE).status_code == 404

    with serving(*folders) as server:  # the version that was rolled back is all that is on disk
        assert version() == old
    shutil.rmtree(folders[0])
    shutil.copytree(frozen / "bundles/shapes", folders[0])
    with serving(*folders) as server:  # but a version that is new since then is meant
        assert version() == conceptlens.load(folders[0]).version
