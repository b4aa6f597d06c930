"""Clients of the web console: `ConsoleClient` for its HTTP API, and Chromium for its page."""

import http.client
import json
import os
import re
import shutil
from typing import Any

from playwright.sync_api import Browser, Playwright

from tests.support.configs import JsonObject
from tests.support.network import is_port_open
from tests.support.polling import wait_until
from tests.support.process import LoggedProcess

# Without these flags, Chromium connects to Google's servers.
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def launch_chromium(playwright: Playwright) -> Browser:
    """Launches the binary that the environment variable CHROMIUM names, by default `chromium` on the PATH."""
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    return playwright.chromium.launch(executable_path=path, args=OFFLINE_FLAGS)


class ConsoleClient:
    """Reads the console's URL and token from the log of `process`, and waits until its port is open."""

    def __init__(self, process: LoggedProcess) -> None:
        self.process = process
        match = wait_until(lambda: re.search(r"http://127.0.0.1:(\d+)/#token=(\w+)\n", process.read_log()))
        self.url = match[0].strip()
        self.port = int(match[1])
        self.token = match[2]
        wait_until(lambda: is_port_open(self.port))

    def send_request(self, method: str, path: str, body: str | None = None, **headers: str) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, path, body, {"Authorization": f"Bearer {self.token}"} | headers)
        return connection.getresponse()

    def call_api(self, method: str, endpoint: str, body: Any = None, status: int = 200) -> Any:
        """Sends `body` as JSON to /api/`endpoint`, asserts the expected `status`, and returns the parsed response."""
        response = self.send_request(method, f"/api/{endpoint}", None if body is None else json.dumps(body))
        content = json.load(response)
        assert response.status == status, content
        return content

    def create_draft(self) -> JsonObject:
        """Returns a draft that equals the current config."""
        source = self.call_api("GET", "source")
        return {"config": source["config"], "revision": source["revision"]}

    def get_routes(self) -> dict[str, JsonObject]:
        """Returns the status of each route, by id."""
        return {route["id"]: route for route in self.call_api("GET", "status")["routes"]}
