"""`MockKafkaCluster`: librdkafka's mock cluster, loaded from the library that kcat uses, with kcat as its client."""

import subprocess
from ctypes import CDLL, c_char_p, c_int, c_size_t, c_void_p, create_string_buffer

from tests.support.configs import JsonObject
from tests.support.files import parse_json_lines

PRODUCE_API_KEY = 0
BROKER_COUNT = 3
PARTITION_COUNT = 4


class MockKafkaCluster:
    """Three brokers on loopback, with the topic `t`."""

    def __init__(self) -> None:
        library = CDLL("librdkafka.so.1")
        for constructor in library.rd_kafka_conf_new, library.rd_kafka_new, library.rd_kafka_mock_cluster_new:
            constructor.restype = c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = c_char_p
        config = c_void_p(library.rd_kafka_conf_new())
        error = create_string_buffer(200)
        library.rd_kafka_conf_set(config, b"log_level", b"0", error, c_size_t(len(error)))
        self._library = library
        self._client = c_void_p(library.rd_kafka_new(0, config, error, c_size_t(len(error))))
        self._cluster = c_void_p(library.rd_kafka_mock_cluster_new(self._client, BROKER_COUNT))
        self.bootstrap_servers: str = library.rd_kafka_mock_cluster_bootstraps(self._cluster).decode()
        self.create_topic("t")

    def close(self) -> None:
        self._library.rd_kafka_mock_cluster_destroy(self._cluster)
        self._library.rd_kafka_destroy(self._client)

    def create_topic(self, name: str, partition_count: int = PARTITION_COUNT) -> None:
        self._library.rd_kafka_mock_topic_create(self._cluster, name.encode(), partition_count, BROKER_COUNT)

    def set_running(self, is_running: bool) -> None:
        for broker_id in range(1, BROKER_COUNT + 1):
            if is_running:
                self._library.rd_kafka_mock_broker_set_up(self._cluster, broker_id)
            else:
                self._library.rd_kafka_mock_broker_set_down(self._cluster, broker_id)

    def inject_produce_errors(self, *codes: int) -> None:
        """Makes the next produce requests return the error `codes`, one each. The code 0 means success."""
        array = (c_int * len(codes))(*codes)
        count = c_size_t(len(codes))
        self._library.rd_kafka_mock_push_request_errors_array(self._cluster, PRODUCE_API_KEY, count, array)

    def run_kcat(self, *arguments: str | bytes, stdin: bytes | None = None) -> subprocess.CompletedProcess[bytes]:
        command = ["kcat", "-b", self.bootstrap_servers, *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, check=True, timeout=30)

    def consume_topic(self, *arguments: str, topic: str = "t") -> subprocess.CompletedProcess[bytes]:
        """Reads `topic` to its end. `arguments` are additional kcat flags."""
        return self.run_kcat("-C", "-t", topic, "-e", "-q", "-X", "fetch.wait.max.ms=10", *arguments)

    def read_records(self, topic: str = "t") -> list[JsonObject]:
        return parse_json_lines(self.consume_topic("-J", topic=topic).stdout)

    def count_records(self) -> int:
        """Sums the end offsets of the topic `t`, because the mock retains only the last few megabytes of records."""
        offsets = self.run_kcat("-Q", *(f"-tt:{partition}:-1" for partition in range(PARTITION_COUNT))).stdout
        return sum(int(line.split()[-1]) for line in offsets.splitlines())
