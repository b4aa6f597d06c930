"""Runs the configs in examples/formats."""

from tests.support.environment import TestEnvironment
from tests.support.paths import PROJECT_ROOT


def start_format_example(env: TestEnvironment, name: str, *replacements: tuple[str, str]) -> None:
    """Starts `name`.yaml on the broker of `env`. Each of `replacements` is a text of that file and its substitute."""
    text = (PROJECT_ROOT / f"examples/formats/{name}.yaml").read_text()
    for old, new in [("port: 1883", f"port: {env.port}"), *replacements]:
        assert old in text, f"{name}.yaml does not contain {old!r}"
        text = text.replace(old, new)
    (env.directory / "config.yaml").write_text(text)
    env.spawn_on_host("-c", "FILE", "config.yaml")
    # A route with another source need not subscribe to the local broker.
    if "source:" not in text:
        env.wait_for_log("subscribed to")
    env.wait_for_ping_reply()
