"""Warnings about a study that compiles but looks doomed."""
