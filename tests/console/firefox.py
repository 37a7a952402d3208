"""Drives the installed Firefox over WebDriver BiDi. Playwright can drive only its own build."""

import json
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from itertools import count

import pytest
from websockets.sync.client import connect

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
needs_firefox = pytest.mark.skipif(FIREFOX is None, reason="needs firefox on PATH")

# It looks up no name and calls no service. Remote control switches off its updates and telemetry.
_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "browser.region.network.url": "",
    "browser.startup.page": 0,
    "browser.newtabpage.enabled": False,
    "dom.push.connection.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}


@contextmanager
def firefox(profile):
    profile.mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [FIREFOX, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    environment = {**os.environ, "HOME": str(profile), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            address = next(filter(None, (re.search(r"ws://127.0.0.1:\d+", line) for line in child.stderr)))[0]
            with connect(f"{address}/session", open_timeout=60) as socket:
                yield Tab(socket)
        finally:
            child.terminate()


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, count()
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.getTree")["contexts"][0]["context"]

    def open(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def wait_for(self, selector, text=""):
        """Gives the element, once it is shown with this text."""
        script = f"""[...document.querySelectorAll({json.dumps(selector)})]
            .find((each) => each.checkVisibility() && each.innerText.includes({json.dumps(text)}))"""
        deadline, target = time.monotonic() + 30, {"context": self._context}
        while time.monotonic() < deadline:
            found = self._send("script.evaluate", expression=script, target=target, awaitPromise=False)[
                "result"
            ]
            if found["type"] == "node":
                return {"sharedId": found["sharedId"]}
            time.sleep(0.05)
        raise AssertionError(f"{selector} never showed {text!r}")

    def click(self, selector):
        origin = {"type": "element", "element": self.wait_for(selector)}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        self._act("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def type(self, selector, text):
        self.click(selector)
        self._act("key", [{"type": kind, "value": char} for char in text for kind in ("keyDown", "keyUp")])

    def _act(self, device, actions):
        sources = [{"type": device, "id": device, "actions": actions}]
        self._send("input.performActions", context=self._context, actions=sources)

    def _send(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv(60))).get("id") != number:
            pass
        assert answer["type"] == "success", answer
        return answer["result"]
