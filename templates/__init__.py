"""Jinja templates for every document."""
