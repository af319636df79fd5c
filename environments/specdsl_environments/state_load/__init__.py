"""Seeded worlds that load an agent's working state."""
