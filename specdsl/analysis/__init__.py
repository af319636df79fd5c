"""Computes estimates and decides rules from a plan and its rows."""
