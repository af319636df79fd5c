"""Outside evidence and the archive: what lets a stranger check a run."""
