"""MQTT brokers as sources and targets."""
