"""LitServe: decode, batch, predict and encode hooks, in its inference workers."""

import litserve
from fastapi import UploadFile
from shared import PORT, TUNING, Explainer


class Peer(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.explainer = Explainer()

    def decode_request(self, request: dict[str, UploadFile]) -> object:
        return self.explainer.read(request["image"].file.read())

    def predict(self, cases: object) -> object:
        if self.max_batch_size == 1:
            return self.explainer.explain([cases])[0]
        return self.explainer.explain(cases)


# LitServe passes a form on only to a method whose request has no annotation.
del Peer.decode_request.__annotations__["request"]

if __name__ == "__main__":
    api = Peer(max_batch_size=TUNING["batch"], batch_timeout=0.001 * (TUNING["batch"] > 1))
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=TUNING["workers"])
    server.run("127.0.0.1", PORT, log_level="warning", generate_client_file=False)
