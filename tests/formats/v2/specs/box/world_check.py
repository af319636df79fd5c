"""A probe: prints the version of the quest world's rules."""

import json

from quest_rules import VERSION

print(json.dumps({"version": VERSION}))
