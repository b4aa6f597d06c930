"""The console's first paint, its frame time with 50,000 topics, and the CPU time that it adds to the data path."""

import contextlib
import queue
import socket
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from playwright.sync_api import sync_playwright

from bench.harness import GOOD_QUALITY_FILTER, MeasuredProcessor, make_bench_config, make_bench_route, run_with_broker
from bench.load_broker import SUBSCRIBE, UNSUBSCRIBE, LoadBroker
from bench.packets import SignalUpdates, UpdateSpec
from tests.support.console import ConsoleClient, launch_chromium
from tests.support.network import find_free_port

TOPIC_COUNT = 50_000
RATE = 100_000
OPENING_SECONDS = 2
ROUND_COUNT = 3
# At RATE, the topic browser resumes its throttled subscription about once in this interval.
THROTTLE_CYCLE_SECONDS = 12
SCROLL_JS = """async (list) => {
  const frames = [];
  for (let before = await new Promise(requestAnimationFrame); frames.length < 240; list.scrollTop += 900) {
    const now = await new Promise(requestAnimationFrame);
    frames.push(now - before);
    before = now;
  }
  return frames;
}"""
SEARCH_JS = """(box) => [..."temp0012"].map((letter) => {
  const start = performance.now();
  box.value += letter;
  box.dispatchEvent(new Event("input"));
  return document.body.offsetHeight && performance.now() - start;
})"""


class MirroringBroker(LoadBroker):
    """Also copies the load to a client that subscribes to `#`. It drops copies while that client lags."""

    def __init__(self) -> None:
        super().__init__()
        self.mirror_socket: socket.socket | None = None
        self.copies: queue.Queue[tuple[socket.socket, bytes | memoryview]] = queue.Queue()
        threading.Thread(target=self._send_copies, daemon=True).start()

    def _write_packets(self, client: socket.socket, data: bytes | memoryview) -> None:
        super()._write_packets(client, data)
        # Only the load is written from a memoryview.
        if isinstance(data, memoryview) and self.mirror_socket and self.copies.qsize() < 10:
            self.copies.put((self.mirror_socket, data))

    def _send_copies(self) -> None:
        while True:
            client, data = self.copies.get()
            with contextlib.suppress(OSError):
                client.sendall(data)

    def _handle_packet(self, client: socket.socket, first_byte: int, body: bytes) -> None:
        if first_byte >> 4 == SUBSCRIBE and body[2:5] == b"\0\1#":
            self.copies.put((client, b"\x90\x03" + body[:2] + b"\0"))
            self.mirror_socket = client
        elif first_byte >> 4 == UNSUBSCRIBE:
            self.mirror_socket = None
            self.copies.put((client, b"\xb0\x02" + body[:2]))
        else:
            super()._handle_packet(client, first_byte, body)


@contextlib.contextmanager
def run_sample_job(with_console: bool) -> Iterator[tuple[MeasuredProcessor, LoadBroker]]:
    """Runs a route with minimal work, which maximizes the console's share of the CPU time."""
    sample_stage = {"sample": {"everyMs": 1000, "by": "identity.device"}}
    console = {"console": {"port": find_free_port()}} if with_console else {}
    config = make_bench_config(make_bench_route(GOOD_QUALITY_FILTER, sample_stage)) | console
    with run_with_broker(config, MirroringBroker()) as processor_and_broker:
        yield processor_and_broker


@contextlib.contextmanager
def repeat_in_background(action: Callable[[], object], interval: float) -> Iterator[None]:
    done = threading.Event()

    def run_loop() -> None:
        while not done.wait(interval):
            action()

    thread = threading.Thread(target=run_loop)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class CpuCost(NamedTuple):
    """Other threads are measured relative to the `routes` thread, because host noise slows all threads equally."""

    # The CPU nanoseconds per message of the `routes` thread, in the fastest half second.
    route_ns: float
    # The ratio of all other threads' CPU time to that thread's.
    other_threads_ratio: float
    anonymous_mib: float


def measure_cost(
    processor: MeasuredProcessor, broker: LoadBroker, updates: SignalUpdates, seconds: int = OPENING_SECONDS
) -> CpuCost:
    pid = processor.pid
    samples = []
    [thread] = (task for task in Path(f"/proc/{pid}/task").iterdir() if (task / "comm").read_text() == "routes\n")

    def read_cpu_ns() -> tuple[float, float]:
        routes = int((thread / "schedstat").read_text().split()[0])
        return routes, processor.read_cpu_seconds() * 1e9 - routes

    start = before = read_cpu_ns()
    for _ in range(2 * seconds):
        broker.send_packets(updates, RATE // 2, RATE)
        now = read_cpu_ns()
        samples.append((now[0] - before[0]) / (RATE // 2))
        before = now
    return CpuCost(min(samples), (before[1] - start[1]) / (before[0] - start[0]), processor.read_memory_mib("RssAnon"))


def measure_console_states(updates: SignalUpdates) -> dict[str, CpuCost]:
    """Sends the page's API requests from this script, because a user's browser runs on another host."""
    with run_sample_job(with_console=False) as (processor, broker):
        broker.send_packets(updates, RATE, RATE)
        costs = {"no console": measure_cost(processor, broker, updates, THROTTLE_CYCLE_SECONDS)}
    query: dict[str, Any] = {"filter": "#", "known": 0, "shown": list(range(40))}

    def fetch_topics() -> None:
        while True:
            response = console.call_api("POST", "topics", query)
            query.update(epoch=response["epoch"], known=query["known"] + len(response["names"]))
            if query["known"] >= response["total"]:
                return

    with run_sample_job(with_console=True) as (processor, broker):
        console = ConsoleClient(processor)
        broker.send_packets(updates, RATE, RATE)
        costs["closed"] = measure_cost(processor, broker, updates, THROTTLE_CYCLE_SECONDS)
        with repeat_in_background(lambda: console.call_api("GET", "status"), 1):
            costs["overview open"] = measure_cost(processor, broker, updates, THROTTLE_CYCLE_SECONDS)
            with repeat_in_background(fetch_topics, 0.5):
                costs["browser, as it opens"] = measure_cost(processor, broker, updates)
                costs["browser open"] = measure_cost(processor, broker, updates, THROTTLE_CYCLE_SECONDS)
    if query["known"] < TOPIC_COUNT / 2:
        sys.exit(f"the browser found only {query['known']} topics")
    return costs


def measure_page(updates: SignalUpdates) -> Iterator[tuple[str, float, float | None]]:
    """Yields the label, value and maximum of each measurement in the browser."""
    with run_sample_job(with_console=True) as (processor, broker), sync_playwright() as playwright:
        console = ConsoleClient(processor)
        browser = launch_chromium(playwright)
        paint_times = []
        table_times = []
        for _ in range(5):
            tab = browser.new_page(viewport={"width": 1440, "height": 900})
            time.sleep(0.5)
            tab.goto(console.url, wait_until="commit")
            table_times.append(
                tab.wait_for_function("() => document.querySelector('td') && performance.now()").json_value()
            )
            paint = "() => performance.getEntriesByName('first-contentful-paint')[0]?.startTime"
            paint_times.append(tab.wait_for_function(paint).json_value())
        yield "first paint, ms", statistics.median(paint_times), 300
        yield "routes shown, ms", statistics.median(table_times), None

        tab.get_by_role("link", name="Browser").click()
        with repeat_in_background(lambda: broker.send_packets(updates, 2000, 20_000), 0):
            tab.get_by_text(f"{TOPIC_COUNT:,} topics").last.wait_for()
            tab.locator("[aria-expanded=false]").click()
            frames = tab.get_by_role("tree").evaluate(SCROLL_JS)
            yield "scrolling 50,000 topics, median frame, ms", statistics.median(frames), 20
            yield "scrolling 50,000 topics, 95th percentile, ms", statistics.quantiles(frames, n=20)[-1], 50
            keystrokes = tab.get_by_label("Search topics").evaluate(SEARCH_JS)
            yield "searching them, slowest keystroke, ms", max(keystrokes), 100


def main() -> int:
    updates = SignalUpdates(UpdateSpec(key_count=TOPIC_COUNT))
    results = list(measure_page(updates))
    rounds = [measure_console_states(updates) for _ in range(ROUND_COUNT)]
    runs = {name: [costs[name] for costs in rounds] for name in rounds[0]}
    memory = {name: statistics.median(run.anonymous_mib for run in samples) for name, samples in runs.items()}
    cpu_ns = {
        name: min(run.route_ns for run in samples) * (1 + statistics.mean(run.other_threads_ratio for run in samples))
        for name, samples in runs.items()
    }
    for name in cpu_ns:
        target = None if name in ("no console", "browser, as it opens") else 10
        label = f"{name}: {cpu_ns[name]:.0f} ns per message, {memory[name]:.1f} MiB; % more CPU"
        results.append((label, (cpu_ns[name] / cpu_ns["no console"] - 1) * 100, target))
    for label, value, maximum in results:
        print(f"{label:<68}{value:8.1f}" + (f"  (target {maximum})" if maximum else ""))
    return any(maximum is not None and value > maximum for _, value, maximum in results)


if __name__ == "__main__":
    sys.exit(main())
