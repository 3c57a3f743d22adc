"""The images of the last few what-ifs, so that a moving slider decodes and encodes nothing anew."""

import hashlib
import threading
import time

from ..drawing.canvas import Canvas
from ..runtime.model import Model

_MOST = 8
_SECONDS = 60  # without use; then it leaves the memory


class RecentCanvases:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[tuple[Model, bytes, int], tuple[Canvas, float]] = {}
        """With the time of the last use, the oldest first."""
        threading.Thread(target=self._forget, daemon=True).start()

    def get(self, model: Model, upload: bytes, side: int) -> Canvas:
        key = (model, hashlib.sha256(upload).digest(), side)
        kept = self._kept.get(key)
        canvas = kept[0] if kept else Canvas(model, upload, side)
        with self._lock:
            self._kept.pop(key, None)
            self._kept[key] = (canvas, time.monotonic())
            if len(self._kept) > _MOST:
                del self._kept[next(iter(self._kept))]
        return canvas

    def _forget(self) -> None:
        while True:
            time.sleep(5)
            limit = time.monotonic() - _SECONDS
            with self._lock:
                self._kept = {key: each for key, each in self._kept.items() if each[1] > limit}
