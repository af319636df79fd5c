"""The one state machine: events in, decisions out, no I/O."""
