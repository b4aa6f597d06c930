"""The ZeroMQ connector."""
