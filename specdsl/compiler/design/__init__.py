"""The passes that compile what runs."""
