"""The installed Firefox, headless, driven by WebDriver BiDi.

Playwright needs a Firefox of its own making, or one that is newer than Debian's.
"""

import base64
import json
import re
import shutil
import socket
from contextlib import ExitStack, contextmanager
from itertools import count

from websockets.sync.client import connect

from tests.harness.processes import require, spawn
from tests.harness.waiting import eventually

NAME = "ops.example"  # to Firefox it is this machine, but not one to trust as it does localhost

# With --remote-debugging-port Firefox turns off its updates, telemetry and most other calls itself.
_PREFERENCES = {
    "browser.download.folderList": 2,
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.forceResolve": "127.0.0.1",
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.no_proxies_on": NAME,
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.type": 1,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}


@contextmanager
def firefox(directory):
    """Give a tab. Any call to another host goes to a proxy of ours, which refuses to connect.

    Downloads go to `directory`. It fails if a script throws, or does what the policy forbids.
    """
    path = shutil.which("firefox-esr") or require("firefox", "Firefox")
    (profile := directory / "profile").mkdir(parents=True)
    with ExitStack() as stack:
        nowhere = stack.enter_context(socket.socket())
        nowhere.bind(("127.0.0.1", 0))
        own = {f"network.proxy.{each}_port": nowhere.getsockname()[1] for each in ("http", "ssl")}
        settings = _PREFERENCES | own | {"browser.download.dir": str(directory)}
        lines = (f"user_pref({json.dumps(n)}, {json.dumps(v)});\n" for n, v in settings.items())
        (profile / "user.js").write_text("".join(lines))
        log = stack.enter_context((log_path := directory / "firefox.log").open("wb"))
        options = "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", 0
        process = spawn([path, *options], stdout=log, stderr=log)
        stack.callback(process.wait)
        stack.callback(process.terminate)
        [url] = eventually(lambda: re.findall(r"listening on (ws://\S+)\n", log_path.read_text()))
        tab = Tab(stack.enter_context(connect(f"{url}/session", proxy=None, max_size=None)))
        yield tab
        assert tab.faults == []


class Tab:
    """Finds elements by a CSS selector and their text, and uses them with the mouse and keys."""

    def __init__(self, connection):
        self.faults = []
        self._connection = connection
        self._ids = count()
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._context = self._call("browsingContext.create", type="tab")["context"]

    def go(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def resize(self, size):
        self._call("browsingContext.setViewport", context=self._context, viewport=size)

    def screenshot(self):
        shot = self._call("browsingContext.captureScreenshot", context=self._context)
        return base64.b64decode(shot["data"])

    def evaluate(self, expression):
        """Return the protocol's description of a value, or nothing while the page is replaced."""
        target = {"context": self._context}
        try:
            done = self._call(
                "script.evaluate", expression=expression, target=target, awaitPromise=True
            )
        except BrowserError:
            return {}
        assert done["type"] == "success", done
        return done["result"]

    def find(self, selector, text=""):
        """Wait for a visible element that contains the text."""
        script = (
            f"[...document.querySelectorAll({json.dumps(selector)})].findLast((each) => "
            f"each.checkVisibility() && each.textContent.includes({json.dumps(text)}))"
        )
        return {"sharedId": eventually(lambda: self.evaluate(script).get("sharedId"))}

    def click(self, selector, text=""):
        element = self.find(selector, text)
        self._call(
            "script.callFunction",
            functionDeclaration="(each) => each.scrollIntoView({ block: 'center' })",
            arguments=[element],
            target={"context": self._context},
            awaitPromise=False,
        )
        origin = {"type": "element", "element": element}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        presses = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self._perform("pointer", [move, *presses])

    def type(self, selector, text):
        """A line break is the Enter key."""
        self.click(selector)
        keys = text.replace("\n", "\ue007")
        self._perform("key", [{"type": t, "value": k} for k in keys for t in ("keyDown", "keyUp")])

    def _perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._call("input.performActions", context=self._context, actions=[source])

    def _call(self, method, **parameters):
        number = next(self._ids)
        self._connection.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (message := json.loads(self._connection.recv(timeout=120))).get("id") != number:
            if message["params"].get("level") == "error":
                self.faults.append(message["params"]["text"])
        if message["type"] == "error":
            raise BrowserError(f"{method}: {message['message']}")
        return message["result"]


class BrowserError(Exception):
    pass
