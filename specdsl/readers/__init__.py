"""Reads task files, results and sources as people and harnesses save them."""
