"""The Greengrass IPC connector."""
