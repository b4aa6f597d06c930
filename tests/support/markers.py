"""Parametrizations that several test modules use."""

import pytest

# Runs a test once for each MQTT version of the processor's local connection.
with_both_protocols = pytest.mark.parametrize("env", ["5", "3.1.1"], indirect=True)
