"""The probes of gateway.prereg. Each asks the gateway's admin API one thing, and prints one JSON object.

    python gateway.py version | lab-quota | grant-and-enable TENANT | snapshot TENANT

GATEWAY_URL is the gateway's address. GATEWAY_ADMIN_FILE names a file that holds its admin key, since specdsl
keeps keys out of a child's environment. Change the paths below to match your gateway.
"""

import json
import os
import sys
from pathlib import Path
from urllib.request import Request, urlopen

LAB_TENANT = "lab"
GRANTED_CALLS = 2000


def ask(path, **body):
    headers = {"content-type": "application/json"}
    if "GATEWAY_ADMIN_FILE" in os.environ:
        headers["x-key"] = Path(os.environ["GATEWAY_ADMIN_FILE"]).read_text().strip()
    data = json.dumps(body).encode() if body else None
    with urlopen(Request(os.environ["GATEWAY_URL"].rstrip("/") + path, data, headers), timeout=30) as reply:
        return json.load(reply)


def quota(tenant):
    state = ask("/__quota-admin", op="get", tenant=tenant)
    return {name: state[name] for name in ("used", "used_paused", "remaining")}


def snapshot(tenant):
    flags, operations = ask("/__flags", tenant=tenant), ask("/__ops", tenant=tenant)
    return {**quota(tenant), "dedup": flags["dedup"], "folds": operations["folds"]}


def probe(arguments):
    match arguments:
        case ["version"]:
            return {"version": ask("/__version")["version"]}
        case ["lab-quota"]:
            return quota(LAB_TENANT)
        case ["grant-and-enable", tenant]:
            ask("/__quota-admin", op="grant", tenant=tenant, n=GRANTED_CALLS)
            ask("/__flags", tenant=tenant, dedup=True)
            return snapshot(tenant)
        case ["snapshot", tenant]:
            return snapshot(tenant)
    sys.exit(__doc__)


if __name__ == "__main__":
    if "GATEWAY_URL" not in os.environ:
        sys.exit("set GATEWAY_URL to the gateway's address")
    try:
        print(json.dumps(probe(sys.argv[1:])))
    except OSError as error:
        sys.exit(f"could not ask the gateway: {error}")
