"""A tab of Debian's Firefox, driven over WebDriver BiDi. Playwright needs a patched build."""

import json
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

from hive_subagent.testing import wait_until
from tests.support import require_program


@contextmanager
def launch_firefox(profile):
    program = require_program("firefox-esr")
    profile.mkdir()
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);')  # no telemetry
    server_info_path = profile / "WebDriverBiDiServer.json"
    with subprocess.Popen(
        [program, "--headless", "--profile", profile, "--remote-debugging-port=0"],
        env={"HOME": str(profile), "PATH": "/usr/bin:/bin"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            text = wait_until(
                lambda: server_info_path.exists() and server_info_path.read_text(), 90
            )
            url = "ws://{ws_host}:{ws_port}/session".format_map(json.loads(text))
            with connect(url, proxy=None, max_size=None) as socket:
                yield FirefoxTab(socket)
        finally:
            process.terminate()


class FirefoxTab:
    def __init__(self, socket):
        self._socket = socket
        self.errors = []
        self.send_command("session.new", capabilities={})
        self.send_command("session.subscribe", events=["log.entryAdded"])
        self.context = self.send_command("browsingContext.getTree")["contexts"][0]["context"]
        viewport = {"width": 1280, "height": 800}
        self.send_command("browsingContext.setViewport", context=self.context, viewport=viewport)

    def send_command(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(60)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def navigate(self, url):
        self.send_command(
            "browsingContext.navigate", context=self.context, url=url, wait="complete"
        )

    def wait_for_element(self, selector, text=""):
        """Return the id of a visible element that matches `selector` and contains `text`."""
        expression = f"""[...document.querySelectorAll({json.dumps(selector)})].find(
            node => node.checkVisibility() && node.textContent.includes({json.dumps(text)}))"""
        params = {"expression": expression, "target": {"context": self.context}}
        return wait_until(
            lambda: self.send_command("script.evaluate", awaitPromise=False, **params)[
                "result"
            ].get("sharedId")
        )

    def click(self, selector, text=""):
        element = {"sharedId": self.wait_for_element(selector, text)}
        self.send_command(
            "script.callFunction",
            functionDeclaration="node => node.scrollIntoView({block: 'nearest'})",
            arguments=[element],
            awaitPromise=False,
            target={"context": self.context},
        )
        origin = {"type": "element", "element": element}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform_actions(
            "pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *presses]
        )

    def type_text(self, text):
        actions = [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")]
        self._perform_actions("key", actions)

    def _perform_actions(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send_command("input.performActions", context=self.context, actions=[source])
