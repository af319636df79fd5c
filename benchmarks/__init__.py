"""Speed, memory and size, each measured beside its baseline. Run `python -m benchmarks --help`."""
