"""The meter's HTTP face, for harnesses in other processes."""
