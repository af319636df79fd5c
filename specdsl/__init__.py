"""Pre-registration as a program."""
