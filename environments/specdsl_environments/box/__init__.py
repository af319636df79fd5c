"""A long-lived agent with tools, notes and a hidden budget."""
