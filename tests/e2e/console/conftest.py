"""The fixtures of the console's tests."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from paho.mqtt.client import MQTTv311
from playwright.sync_api import Browser, ConsoleMessage, Page, Request, expect, sync_playwright

from tests.support.console import ConsoleClient, launch_chromium
from tests.support.mosquitto import MosquittoBroker
from tests.support.mqtt_client import MqttClient
from tests.support.network import find_free_port
from tests.support.paths import BINARY
from tests.support.process import LoggedProcess

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """Fails the test on an uncaught exception, a Content Security Policy violation or a request to another host."""
    errors = []

    def check_console_message(message: ConsoleMessage) -> None:
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def check_request(request: Request) -> None:
        if "//127.0.0.1:" not in request.url:
            errors.append(request.url)

    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", check_console_message)
        page.on("request", check_request)
        yield page
    assert errors == []


@pytest.fixture
def start_console(tmp_path: Path) -> Iterator[Callable[..., ConsoleClient]]:
    """Returns a function that runs the binary with `arguments` and environment `variables`, and connects to it."""
    processes = []

    def start_process(*arguments: str | Path, **variables: str) -> ConsoleClient:
        processes.append(LoggedProcess([BINARY, *arguments], tmp_path, variables))
        return ConsoleClient(processes[-1])

    yield start_process
    for process in processes:
        process.kill_and_wait()
        print(process.read_log()[-3000:])


@pytest.fixture
def subscribe() -> Iterator[Callable[[int, str], MqttClient]]:
    """Returns a function that connects a client. It uses MQTT 3.1.1, which the demo's embedded broker requires."""
    with contextlib.ExitStack() as cleanup:

        def connect_client(port: int, topic_filter: str) -> MqttClient:
            return cleanup.enter_context(contextlib.closing(MqttClient(port, topic_filter, qos=0, protocol=MQTTv311)))

        yield connect_client


@pytest.fixture
def demo_port() -> int:
    """The port of the demo's embedded broker."""
    return find_free_port()


@pytest.fixture
def demo_config_file(tmp_path: Path) -> Path:
    return tmp_path / "demo-output/config.json"


@pytest.fixture
def demo(start_console: Callable[..., ConsoleClient], demo_port: int) -> ConsoleClient:
    return start_console("demo", "--seconds", "0", "--port", str(demo_port))


@pytest.fixture
def mosquitto(tmp_path: Path) -> Iterator[MosquittoBroker]:
    broker = MosquittoBroker(tmp_path).start()
    yield broker
    broker.stop()
