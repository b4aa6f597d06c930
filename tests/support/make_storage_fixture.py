"""Saves the state directory of a killed processor as the fixture for a storage format version.

Run `python -m tests.support.make_storage_fixture v4` from the project's root. TP_BIN names the binary.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.environment import TestEnvironment
from tests.support.paths import PROJECT_ROOT

FIXTURE_DIRECTORY = PROJECT_ROOT / "tests/fixtures/storage"
# These contain no state, and the reserve is large.
IGNORED_FILES = ["lock", "in-progress", "reserve"]


def main(version: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        with contextlib.closing(TestEnvironment(Path(directory))) as env:
            config = json.loads((FIXTURE_DIRECTORY / "config.json").read_text())
            config["messaging"]["local"]["port"] = env.port
            (env.directory / "config.json").write_text(json.dumps(config))
            env.spawn_on_host()
            env.wait_until_ready()
            assert env.send_command("pause", stream="s")["ok"]
            env.publish_numbers([1, 2.5, 4])
            # The kill must follow at once, while the journal still records the last output as unacknowledged.
            for _ in range(3):
                env.client.receive_message()
        shutil.rmtree(FIXTURE_DIRECTORY / version, ignore_errors=True)
        shutil.copytree(
            env.directory / "state/gw", FIXTURE_DIRECTORY / version, ignore=shutil.ignore_patterns(*IGNORED_FILES)
        )


if __name__ == "__main__":
    main(sys.argv[1])
