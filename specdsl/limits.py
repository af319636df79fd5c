"""Every limit on size and nesting. Input past one is refused before the work that it would cause."""

MIB = 1024 * 1024

SPEC_BYTES = 1 * MIB
NESTING = 64
EXPRESSION_NODES = 10_000
LIST_ITEMS = 1_000_000
EPISODES = 1_000_000
DRAWS = 1_000_000
FILE_BYTES = 256 * MIB
TABLE_ROWS = 1_000_000
RESULT_BYTES = 1 * MIB
REQUEST_BYTES = 32 * MIB
ARCHIVE_BYTES = 4096 * MIB
