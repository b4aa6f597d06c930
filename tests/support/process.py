"""`LoggedProcess`, through which tests and benchmarks run the processor and the servers."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.support.polling import wait_until


def read_memory_mib(pid: int, status_field: str = "VmHWM") -> float:
    """Returns a field of /proc/`pid`/status, by default the peak resident set size. It is 0 for a zombie process."""
    words = Path(f"/proc/{pid}/status").read_text().partition(f"{status_field}:")[2].split()
    return int(words[0]) / 1024 if words else 0


class LoggedProcess(subprocess.Popen[bytes]):
    """A child process that runs in `directory` and writes its standard error to the file `log_name` there.

    `variables` are added to its environment. Its standard output is discarded unless `log_stdout` is set.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        directory: Path,
        variables: Mapping[str, str] | None = None,
        *,
        log_name: str = "log",
        log_stdout: bool = False,
    ) -> None:
        self.directory = directory
        self._log_path = directory / log_name
        self.start_time = time.monotonic()
        with self._log_path.open("w") as log:
            stdout = log if log_stdout else subprocess.DEVNULL
            super().__init__(command, cwd=directory, env={**os.environ, **(variables or {})}, stdout=stdout, stderr=log)

    def read_log(self) -> str:
        return self._log_path.read_text()

    def wait_for_log(self, text: str, count: int = 1) -> None:
        """Waits until the log contains `text` at least `count` times."""
        wait_until(lambda: self.read_log().count(text) >= count)

    def read_cpu_seconds(self) -> float:
        """Reads the process's CPU clock, which includes threads that have exited."""
        # This is the clock id that clock_getcpuclockid(3) returns on Linux.
        return time.clock_gettime(~self.pid << 3 | time.CLOCK_PROCESS_CPUTIME_ID)

    def read_memory_mib(self, status_field: str = "VmHWM") -> float:
        """Returns a field of /proc/PID/status, by default the peak resident set size."""
        return read_memory_mib(self.pid, status_field)

    def kill_and_wait(self) -> None:
        self.kill()
        self.wait()
