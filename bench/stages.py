"""The normalized CPU time that each stage adds to a message, in each wire format.

One fsync covers all stages and streams of a processor. Each stage is therefore measured beside a route that already
commits, so its cost is its processing and the serialization of its state. The cost of the commits is printed first.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.harness import make_bench_route, measure_cpu_unit, measure_route_cost, report_cost
from bench.packets import SignalUpdates, UpdateSpec
from tests.support.configs import JsonObject
from tests.support.envelopes import WIRE_FORMATS

BASIC_REDUCERS = ["avg", "max", "min", "count", "last"]
HIGH_VALUE_CONDITION = {"field": "samples[].value", "op": "gt", "value": 80}
SCRIPTS = {
    "rhai": "#{ signal: body.signal.id, tempF: value * 1.8 + 32.0, hot: value > 80.0, site: tags.site }",
    "lua": "return { signal = body.signal.id, tempF = value * 1.8 + 32.0, hot = value > 80.0, site = tags.site }",
    "js": "({ signal: body.signal.id, tempF: value * 1.8 + 32.0, hot: value > 80.0, site: tags.site })",
}
ASSETS_CSV = "signal,asset,unit,limit\n" + "".join(f"Filler.Temp{n:07},Filler {n % 9},degC,80.5\n" for n in range(1000))


def make_rollup_stage(*reducers: str, **keys: object) -> JsonObject:
    return {"aggregate": {"window": "1s", "fn": reducers or BASIC_REDUCERS} | keys}


def make_event_time_config(lateness: str = "200ms") -> JsonObject:
    return {"path": "samples[].sourceTs", "lateness": lateness}


# Each stage config, and the maximum normalized CPU time that it may add.
STAGES: dict[str, tuple[JsonObject, float]] = {
    "filter": (
        {"filter": {"all": [HIGH_VALUE_CONDITION, {"not": {"field": "tags.site", "op": "in", "value": ["a", "b"]}}]}},
        0.15,
    ),
    "matches": ({"filter": {"field": "signal.id", "op": "matches", "value": r"Temp\d*7$"}}, 0.15),
    "branch": ({"branch": {"when": HIGH_VALUE_CONDITION, "target": "none"}}, 0.15),
    "project": ({"project": {"drop": ["device"], "rename": {"signal.name": "name"}, "copy": {"at": "$topic"}}}, 0.15),
    "lookup": ({"lookup": {"file": "assets.csv"}}, 0.15),
    "split": ({"split": {"path": "samples"}}, 0.15),
    "toSignals": ({"toSignals": {"fields": ["samples[0].value"], "time": "samples[0].sourceTs"}}, 0.15),
    "deadband": ({"deadband": {"absolute": 2}}, 0.15),
    "swingingDoor": ({"swingingDoor": {"deviation": 2}}, 0.15),
    "alarm": ({"alarm": {"when": HIGH_VALUE_CONDITION, "for": "100ms"}}, 0.15),
    "silence": ({"alarm": {"silentFor": "1m"}}, 0.15),
    "shifts": (make_rollup_stage(window={"at": ["06:00", "14:00", "22:00"], "zone": "Europe/Berlin"}), 0.15),
    "batches": (make_rollup_stage(window={"onChange": "tags.site"}), 0.15),
    "gap": (make_rollup_stage(window=None, gap="5s"), 0.15),
    "dispersion": (make_rollup_stage("stddev", "rms", "range"), 0.15),
    "series": (make_rollup_stage("twavg", "delta", "rate"), 0.15),
    "states": (make_rollup_stage("timeInState", "transitions", value="samples[].quality"), 0.15),
    "event time": (make_rollup_stage(time=make_event_time_config()), 0.15),
    "event time, sorted": (make_rollup_stage("twavg", "delta", time=make_event_time_config()), 0.15),
    "percentiles": (make_rollup_stage("median", "p99"), 0.3),
    "hopping": (make_rollup_stage(window="1m", every="1s"), 0.3),
}


# Window lengths for a hop of 20 ms, which is short enough for the longer window to fill during the warm-up.
HOPPING_WINDOW_LENGTHS = {"2 windows": "40ms", "50 windows": "1s"}
# This route has one key, whose state changes with every message.
COMMITTING_ROUTE = make_bench_route({"alarm": {"silentFor": "1h", "by": "$topic[0]"}}, name="committing", target="none")


def measure_added_costs(
    measurements: dict[str, Callable[[], float]], measure_base: Callable[[], float], round_count: int
) -> dict[str, float]:
    """Returns the median normalized CPU time that each of `measurements` adds to `measure_base`.

    Host noise comes in bursts, so each run is compared with the base runs immediately before and after it.
    """
    added_costs: dict[str, list[float]] = {name: [] for name in measurements}
    for _ in range(round_count):
        before = measure_base()
        for name, measure_cost in measurements.items():
            cpu_us = measure_cost()
            cpu_unit = measure_cpu_unit()
            after = measure_base()
            added_costs[name].append((cpu_us - (before + after) / 2) / cpu_unit)
            before = after
    return {name: statistics.median(costs) for name, costs in added_costs.items()}


def benchmark_stages(measure_cost: Callable[..., float], parts: list[str], round_count: int) -> list[bool]:
    def make_measurement(*pipeline: JsonObject, warm_up: bool = False, **keys: str) -> Callable[[], float]:
        return partial(
            measure_cost, make_bench_route(*pipeline, target="none") | keys, COMMITTING_ROUTE, warm_up=warm_up
        )

    measurements = {"no commits": lambda: measure_cost(make_bench_route(target="none"))}
    measurements |= {name: make_measurement(stage) for name, (stage, _) in STAGES.items() if name in parts}
    if "scripts" in parts:
        measurements |= {
            name: make_measurement({"script": source}, scriptEngine=name) for name, source in SCRIPTS.items()
        }
    if "overlap" in parts:
        hopping = {
            name: make_rollup_stage(window=length, every="20ms", time=make_event_time_config("0s"))
            for name, length in HOPPING_WINDOW_LENGTHS.items()
        }
        measurements |= {name: make_measurement(stage, warm_up=True) for name, stage in hopping.items()}
    added_costs = measure_added_costs(measurements, make_measurement(), round_count)
    print(f"  a route that commits adds {-added_costs['no commits']:.2f}")
    targets_met = [
        report_cost(f"  {name} adds", added_costs[name], maximum)
        for name, (_, maximum) in STAGES.items()
        if name in parts
    ]
    if "scripts" in parts:
        costs = ", ".join(f"{name} {added_costs[name]:.2f}" for name in SCRIPTS)
        targets_met.append(report_cost("  JavaScript, ratio to Lua", added_costs["js"] / added_costs["lua"], 2, costs))
    if "overlap" in parts:
        targets_met.append(
            report_cost(
                "  50 overlapping windows, ratio to 2", added_costs["50 windows"] / added_costs["2 windows"], 1.25
            )
        )
    return targets_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*STAGES, "scripts", "overlap"])
    parser.add_argument("--wire", choices=WIRE_FORMATS, action="append")
    parser.add_argument("--rate", type=int, default=100_000, help="messages per second")
    parser.add_argument("--count", type=int, default=110_000)
    parser.add_argument("--rounds", type=int, default=5, help="the number of runs, of which the median is reported")
    parser.add_argument("--shuffled", action="store_true", help="send the signals in random order")
    options = parser.parse_args()
    targets_met = []
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "assets.csv").write_text(ASSETS_CSV)

        def measure_cost(*routes: JsonObject, warm_up: bool = False) -> float:
            configured_routes = [route | {"scriptsDir": directory} for route in routes]
            return measure_route_cost(
                configured_routes, updates, options.count, options.rate, warm_up_count=2 * options.count * warm_up
            )

        for wire_format in options.wire or WIRE_FORMATS:
            print(wire_format)
            updates = SignalUpdates(UpdateSpec(wire_format, shuffle_keys=options.shuffled), 3 * options.count)
            targets_met += benchmark_stages(measure_cost, options.parts, options.rounds)
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
