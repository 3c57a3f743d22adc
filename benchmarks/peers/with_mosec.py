"""mosec: one stage that decodes and predicts. Its examples' two stages are slower on two cores."""

import os

from shared import PORT, TUNING, Explainer

os.environ.update(MOSEC_ADDRESS="127.0.0.1", MOSEC_PORT=str(PORT), MOSEC_LOG_LEVEL="warning")

import mosec


class Peer(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.explainer = Explainer()

    def deserialize(self, data: bytes) -> object:
        return self.explainer.read(bytes(data))

    def forward(self, data: object) -> object:
        if isinstance(data, list):
            return self.explainer.explain(data)
        return self.explainer.explain([data])[0]


if __name__ == "__main__":
    server, batching = mosec.Server(), {"max_batch_size": TUNING["batch"], "max_wait_time": 1}
    server.append_worker(Peer, num=TUNING["workers"], route="/predict", **batching)
    server.run()
