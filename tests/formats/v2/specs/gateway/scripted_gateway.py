"""Stands in for gateway.py in offline.prereg: a gateway on the right deploy, whose quota never runs out."""

import json
import sys

QUOTA = {"used": 0, "used_paused": 0, "remaining": 2000}
TENANT = {**QUOTA, "dedup": True, "folds": 0}
ANSWERS = {
    "version": {"version": "scripted-s214"},
    "lab-quota": QUOTA,
    "grant-and-enable": TENANT,
    "snapshot": TENANT,
}

print(json.dumps(ANSWERS[sys.argv[1]]))
