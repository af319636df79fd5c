"""The hash-chained record of a run, and the files stored beside it."""
