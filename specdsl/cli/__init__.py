"""Thin commands: the one place that imports the runtime."""
