"""The text of a spec: grammar, parser, tree and formatter."""
