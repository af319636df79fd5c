"""The one vectorised evaluator of expressions."""
