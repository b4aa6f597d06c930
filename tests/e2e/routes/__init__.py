"""Stages, scripts and the example configs."""
