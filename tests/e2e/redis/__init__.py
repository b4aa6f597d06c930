"""The Redis connector."""
