"""Polls a condition with a timeout."""

import time
from collections.abc import Callable


def wait_until[T](condition: Callable[[], T | None], timeout: float = 20) -> T:
    """Returns the first truthy result of `condition`. Raises `TimeoutError` after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition was still false after {timeout} s")
        time.sleep(0.02)
    return result
