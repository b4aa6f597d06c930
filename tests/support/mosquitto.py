"""Runs a Mosquitto broker. The environment variable MOSQUITTO names another binary."""

import getpass
import os
import shutil
from pathlib import Path
from typing import Self

from tests.support.network import find_free_port, is_port_open
from tests.support.polling import wait_until
from tests.support.process import LoggedProcess

MOSQUITTO_BINARY = os.environ.get("MOSQUITTO") or shutil.which("mosquitto") or "/usr/sbin/mosquitto"


class MosquittoBroker:
    """A broker on a free loopback port, with no queue limit. `settings` are additional lines of mosquitto.conf."""

    process: LoggedProcess

    def __init__(self, directory: Path, *settings: str) -> None:
        self.port = find_free_port()
        self.config_path = directory / f"mosquitto-{self.port}.conf"
        self._is_running = False
        common = [f"user {getpass.getuser()}", "allow_anonymous true", "max_queued_messages 0", "set_tcp_nodelay true"]
        self.config_path.write_text("\n".join([*common, f"listener {self.port} 127.0.0.1", *settings, ""]))

    def start(self) -> Self:
        command = [MOSQUITTO_BINARY, "-c", str(self.config_path)]
        self.process = LoggedProcess(command, self.config_path.parent, log_name=f"mosquitto-{self.port}.log")
        self._is_running = True
        wait_until(lambda: is_port_open(self.port))
        return self

    def stop(self) -> None:
        if self._is_running:
            self.process.kill_and_wait()
            self._is_running = False
