"""mosec: a decoding stage before a batching stage, as in its examples, or one stage for both."""

import os

from shared import PORT, TUNING, Explainer

os.environ.update(MOSEC_ADDRESS="127.0.0.1", MOSEC_PORT=str(PORT), MOSEC_LOG_LEVEL="warning")

import mosec


class Stage(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.explainer = Explainer()

    def deserialize(self, data: bytes) -> object:
        return self.explainer.read(bytes(data))


class Decoding(Stage):
    def forward(self, data: object) -> object:
        return data


class Explaining(Stage):
    def forward(self, data: object) -> object:
        if isinstance(data, list):
            return self.explainer.explain(data)
        return self.explainer.explain([data])[0]


if __name__ == "__main__":
    server, route = mosec.Server(), "/predict"
    if TUNING["stages"] == 2:
        server.append_worker(Decoding, num=TUNING["workers"], route=route)
    batching = {"max_batch_size": TUNING["batch"], "max_wait_time": 1}
    server.append_worker(Explaining, num=TUNING["workers"], route=route, **batching)
    server.run()
