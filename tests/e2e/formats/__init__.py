"""The payload formats."""
