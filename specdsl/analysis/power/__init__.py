"""Simulates the registered rules before anything is spent."""
