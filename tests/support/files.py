"""File operations that several tests use."""

import contextlib
import json
from pathlib import Path
from typing import Any


def write_atomically(path: Path, text: str) -> None:
    """Replaces `path` by a rename, so that a concurrent reader never sees partial content."""
    temporary_path = path.with_suffix(".new")
    temporary_path.write_text(text)
    temporary_path.replace(path)


def fill_disk(path: Path) -> None:
    """Appends to `path` until its file system has no free space."""
    with contextlib.suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def parse_json_lines(text: str | bytes) -> list[Any]:
    return [json.loads(line) for line in text.splitlines()]


def read_json_lines(path: Path) -> list[Any]:
    """Returns the value of each line, or an empty list if `path` does not exist."""
    return parse_json_lines(path.read_text()) if path.exists() else []
