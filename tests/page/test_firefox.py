"""The main flow in Debian's Firefox, which Playwright can't drive. It speaks WebDriver BiDi."""

import itertools
import json
import os
import shutil
import subprocess

import pytest
from websockets.sync.client import connect

from helpers import eventually, serving
from load import free_port

# Nothing but the page may be fetched: any other address goes to a closed port on loopback.
PREFERENCES = {
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks_port": 9,
    "network.proxy.socks5_remote_dns": True,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
}


class Firefox:
    def __init__(self, socket):
        self.socket, self.ids, self.faults = socket, itertools.count(), []
        self.ask("session.new", capabilities={})
        self.ask("session.subscribe", events=["log.entryAdded"])
        self.context = self.ask("browsingContext.create", type="tab")["context"]

    def ask(self, method, **params):
        self.socket.send(json.dumps({"id": next(self.ids), "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(60)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def run(self, expression):
        target = {"context": self.context}
        done = self.ask("script.evaluate", expression=expression, target=target, awaitPromise=True)
        assert done["type"] == "success", done
        return done["result"].get("value")

    def text(self, selector):
        return eventually(
            lambda: self.run(f"document.querySelector({selector!r})?.textContent"), 60
        )

    def click(self, selector):
        self.text(selector)
        self.run(f"document.querySelector({selector!r}).click()")


@pytest.fixture
def firefox(tmp_path):
    if not (program := shutil.which("firefox-esr")):
        pytest.skip("there is no firefox-esr on the PATH")
    lines = [
        f"user_pref({json.dumps(name)}, {json.dumps(each)});" for name, each in PREFERENCES.items()
    ]
    (tmp_path / "user.js").write_text("\n".join(lines))
    port = free_port()
    start = [program, "--headless", "--profile", tmp_path, f"--remote-debugging-port={port}"]
    environment = os.environ | {"HOME": str(tmp_path)}
    with subprocess.Popen(start, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("BiDi listening" in line for line in process.stderr)
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()


def test_one_click_on_a_sample_gives_an_explained_case_and_a_concept_can_be_retired(firefox):
    with serving("tomato", "leaves") as server:
        firefox.ask(
            "browsingContext.navigate",
            context=firefox.context,
            url=str(server.base_url),
            wait="complete",
        )
        label = firefox.text("button.sample > span")
        firefox.click("button.sample")
        assert firefox.text(".answer-card strong") == label
        assert firefox.text(".region-name") == firefox.text(".reason-row .name")
        assert firefox.run("document.querySelector('path.region').getBBox().width") > 0
        firefox.run("document.querySelector('.what-if form').requestSubmit()")
        assert "→" in firefox.text(".what-if .changes")

        firefox.click("nav [data-key=concepts]")
        firefox.click(".concept .actions > [data-key=fate]")
        assert "conceptlens revise" in firefox.text(".feedback code")
        assert "Decide without" in firefox.text(".feedback .rules")
    assert not firefox.faults
