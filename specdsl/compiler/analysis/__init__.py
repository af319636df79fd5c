"""The passes that compile what is computed and what may be said."""
