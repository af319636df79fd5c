"""Turns a spec into a plan, one named pass for each concern."""
