"""A rehearsal of a study: a few episodes of every arm, and the analysis on made-up data."""
