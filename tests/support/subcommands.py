"""Runs the binary's subcommands in the directory of a `TestEnvironment`."""

import json
import subprocess

from tests.support.configs import JsonObject
from tests.support.environment import TestEnvironment


def run_subcommand(env: TestEnvironment, *arguments: str, exit_code: int = 0) -> str:
    """Asserts the expected `exit_code`. Returns the standard output or, if that is empty, the standard error."""
    result = subprocess.run([env.binary, *arguments], cwd=env.directory, capture_output=True, text=True, timeout=60)
    assert result.returncode == exit_code, result.stderr
    return result.stdout or result.stderr


def resubmit_dead_letters(env: TestEnvironment, route_id: str = "r", exit_code: int = 0) -> JsonObject:
    """Returns the counts that `resubmit --json` prints."""
    return json.loads(run_subcommand(env, "resubmit", route_id, "--json", "-t", env.thing_name, exit_code=exit_code))
