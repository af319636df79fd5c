"""The built-in environments. Each runs one episode and reports its measures."""
