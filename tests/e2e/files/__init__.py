"""The file sinks and their buffers."""
