"""A message that expands without bound is one error, and the process stays far below a small gateway's memory."""

import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from tests.support.paths import BINARY

MAX_RESIDENT_KIB = 512 * 1024

type Pipeline = list[dict[str, Any]]

CASES: dict[str, tuple[Pipeline, Callable[[], object]]] = {
    "split_with_keep": (
        [{"split": {"path": "items", "keep": ["note"]}}],
        lambda: {"note": "x" * 55_000, "items": [1] * 27_000},
    ),
    "to_signals": ([{"toSignals": {}}], lambda: {f"k{index}": 1 for index in range(990_000)}),
    "large_array": ([], lambda: [1] * 8_000_000),
    "empty_objects": ([], lambda: [{}] * 5_000_000),
    "rhai_split": ([{"script": 'body.note.split(",").len()'}], lambda: {"note": "," * 15_000_000}),
}


@pytest.mark.parametrize("case", CASES)
def test_poison_message_is_one_error_within_512_mib(case: str, tmp_path: Path) -> None:
    pipeline, create_payload = CASES[case]
    route = {"id": "r", "subscribe": ["in"], "pipeline": pipeline, "target": "local", "publish": {"topic": "out"}}
    (tmp_path / "config.json").write_text(json.dumps({"component": {"instances": [route]}}))
    payloads = [create_payload(), {"note": "a", "items": [1]}]
    lines = [json.dumps({"topic": "in", "payload": payload}, separators=(",", ":")) for payload in payloads]
    (tmp_path / "capture.jsonl").write_text("\n".join(lines))

    command = [str(BINARY), "replay", "config.json", "capture.jsonl", "-t", "gw", "--json"]
    with (tmp_path / "stderr.txt").open("w") as stderr:
        process = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=stderr)
    _, _, usage = os.wait4(process.pid, 0)
    process.wait()

    counts = json.loads((tmp_path / "stderr.txt").read_text().splitlines()[-1])["routes"][0]
    assert (counts["in"], counts["errors"]) == (2, 1)
    assert counts["out"] > 0, "the next message is processed"
    assert usage.ru_maxrss < MAX_RESIDENT_KIB
