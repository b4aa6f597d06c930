"""The normalized CPU time that each decoder takes per reading.

The result is the processor's CPU time with the decoder, minus its CPU time for the same packets if no route matches.
"""

import argparse
import json
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass

from bench.harness import make_bench_route, measure_cpu_unit, measure_minimums, measure_route_cost, report_cost
from bench.packets import PacketSequence
from tests.support.edgex import encode_edgex_envelope, make_edgex_event, make_edgex_reading
from tests.support.protobuf import encode_field

MAX_COST = 0.3
START_MS = 1_800_000_000_000
# MESSAGES_PER_SOURCE is a multiple of 256, the period of Sparkplug's sequence number.
SOURCE_COUNT = 51
MESSAGES_PER_SOURCE = 1280
RNG = random.Random(1)

# Maps a source number, a message index and a reading count to a topic and a payload.
type MessageFactory = Callable[[int, int, int], tuple[str, bytes]]


def make_sparkplug_message(source: int, index: int, reading_count: int) -> tuple[str, bytes]:
    def encode_metric(alias: int) -> bytes:
        birth_fields = b"" if index else encode_field(1, f"Filler/Zone {alias}/Temperature") + encode_field(4, 10)
        return encode_field(
            2,
            birth_fields
            + encode_field(2, alias)
            + encode_field(3, START_MS + index)
            + encode_field(13, RNG.uniform(0, 100)),
        )

    payload = (
        encode_field(1, START_MS + index)
        + b"".join(map(encode_metric, range(reading_count)))
        + encode_field(3, index % 256)
    )
    return f"spBv1.0/dallas/{'NDATA' if index else 'NBIRTH'}/line-{source}", payload


def create_edgex_factory(version: int, cbor: bool = False) -> MessageFactory:
    def make_message(source: int, index: int, reading_count: int) -> tuple[str, bytes]:
        origin = (START_MS + index) * 10**6
        readings = (
            make_edgex_reading(f"Temp{n}", "Float64", f"{RNG.uniform(0, 100):e}", origin=origin)
            for n in range(reading_count)
        )
        envelope = encode_edgex_envelope(make_edgex_event(*readings, origin=origin), version, request=True, cbor=cbor)
        return f"edgex/events/device/modbus/filler/line-{source}/all", envelope.encode()

    return make_message


def make_umh_message(source: int, index: int, _: int) -> tuple[str, bytes]:
    payload = json.dumps({"value": RNG.uniform(0, 100), "timestamp_ms": START_MS + index})
    return f"umh/v1/acme/dallas/filling/line-{source}/_raw/filler/temp{index % 20}", payload.encode()


def make_enos_message(source: int, index: int, reading_count: int) -> tuple[str, bytes]:
    points = {f"temp{n}": {"value": RNG.uniform(0, 100), "quality": 0} for n in range(reading_count)}
    time_and_asset = {"time": START_MS + index, "assetId": f"zabPDu{source}"}
    header = {"orgId": "1b47ed98d1800000", "modelId": "inverter", "modelIdPath": "/rootModel/inverter"}
    parts = {
        "payload": {"measurepoints": points} | time_and_asset,
        "dq": {"measurepoints": dict.fromkeys(points, 1)} | time_and_asset,
    }
    return "enos/cal", json.dumps(header | parts, separators=(",", ":")).encode()


@dataclass
class Workload:
    decode: str
    make_message: MessageFactory
    reading_counts: tuple[int, ...] = (1, 10, 100)


WORKLOADS = {
    "sparkplug": Workload("sparkplug", make_sparkplug_message),
    "edgex-v3": Workload("edgex", create_edgex_factory(3)),
    "edgex-v4": Workload("edgex", create_edgex_factory(4)),
    "edgex-cbor": Workload("edgex", create_edgex_factory(3, cbor=True)),
    "umh": Workload("umh", make_umh_message, (1,)),
    "enos": Workload("enos", make_enos_message),
}


def generate_messages(make_message: MessageFactory, reading_count: int) -> list[tuple[str, bytes]]:
    """Returns the interleaved messages of all sources. After its first message, each source repeats a cycle of 256."""
    messages_by_source = [
        [make_message(source, index, reading_count) for index in range(257)]
        for source in range(max(1, SOURCE_COUNT // reading_count))
    ]
    return [
        source_messages[(index - 1) % 256 + 1 if index else 0]
        for index in range(MESSAGES_PER_SOURCE)
        for source_messages in messages_by_source
    ]


def measure_decoder(decode: str, messages: list[tuple[str, bytes]], count: int, rate: float) -> tuple[float, float]:
    """Returns the CPU microseconds per message with the decoder, and without a matching route."""
    packets = PacketSequence(messages)
    root = messages[0][0].split("/")[0]

    def measure_cost(topic_root: str) -> float:
        return measure_route_cost(
            [make_bench_route(subscribe=[f"{topic_root}/#"], decode=decode, target="none")], packets, count, rate
        )

    costs = measure_minimums(3, {"decoded": lambda: measure_cost(root), "unmatched": lambda: measure_cost("nothing")})
    return costs["decoded"], costs["unmatched"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--rate", type=int, default=200_000, help="readings per second")
    parser.add_argument("--seconds", type=float, default=1)
    options = parser.parse_args()
    cpu_unit = measure_cpu_unit()
    total_readings = int(options.rate * options.seconds)
    targets_met = []
    print(f"the CPU unit is {cpu_unit:.2f} us; {options.rate:,} readings per second")
    for name in options.formats:
        workload = WORKLOADS[name]
        for reading_count in workload.reading_counts:
            costs = measure_decoder(
                workload.decode,
                generate_messages(workload.make_message, reading_count),
                total_readings // reading_count,
                options.rate / reading_count,
            )
            decoded_us, unmatched_us = (cost / reading_count for cost in costs)
            detail = f"{decoded_us - unmatched_us:.2f} us; {decoded_us / cpu_unit:.2f} including reception"
            targets_met.append(
                report_cost(
                    f"{name}, {reading_count} per message", (decoded_us - unmatched_us) / cpu_unit, MAX_COST, detail
                )
            )
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
