"""Bounds, sends and prices every model call."""
