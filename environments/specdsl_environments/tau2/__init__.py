"""The adapter for sierra-research/tau2-bench."""
