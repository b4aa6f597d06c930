"""The fixtures that the tests of several connectors use."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
import zmq

from tests.support.envelopes import WIRE_FORMATS
from tests.support.environment import TestEnvironment
from tests.support.kafka import MockKafkaCluster
from tests.support.paths import ALL_FEATURES_BINARY
from tests.support.redis_server import RedisServer
from tests.support.signals import SignalClient


@pytest.fixture
def env(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[TestEnvironment]:
    """An environment with a running broker. An indirect parameter selects the MQTT version."""
    with contextlib.closing(TestEnvironment(tmp_path, getattr(request, "param", "5"))) as environment:
        yield environment


@pytest.fixture(params=WIRE_FORMATS)
def signals(request: pytest.FixtureRequest, env: TestEnvironment) -> SignalClient:
    """Runs the test once for each wire format."""
    return SignalClient(env, request.param)


@pytest.fixture
def kafka(env: TestEnvironment) -> Iterator[MockKafkaCluster]:
    """Also selects the all-features binary, because the default build has no Kafka support."""
    env.binary = ALL_FEATURES_BINARY
    with contextlib.closing(MockKafkaCluster()) as cluster:
        yield cluster


@pytest.fixture
def redis_server(tmp_path: Path) -> Iterator[RedisServer]:
    server = RedisServer(tmp_path).start()
    yield server
    server.stop()


@pytest.fixture
def zmq_context() -> Iterator[zmq.Context]:
    context = zmq.Context()
    context.setsockopt(zmq.RCVTIMEO, 20_000)
    yield context
    context.destroy(linger=0)


@pytest.fixture
def small_disk(env: TestEnvironment) -> Iterator[Path]:
    """A 20 MiB tmpfs that contains the state directory and the output of the stream `s`.

    A child process mounts it in a separate mount namespace, which exists until that process's standard input closes.
    """
    mount_point = env.directory / "mount"
    mount_point.mkdir()
    script = 'mount -t tmpfs -o size=20m none "$0" && echo mounted && read -r _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, mount_point]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"mounted\n"
        disk = env.directory / "disk"
        disk.symlink_to(f"/proc/{child.pid}/root{mount_point}")
        for name in "state", "s":
            (disk / name).mkdir()
            (env.directory / name).symlink_to(disk / name)
        yield disk
