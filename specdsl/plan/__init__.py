"""The frozen plan: its models, canonical form, hashes and differences."""
