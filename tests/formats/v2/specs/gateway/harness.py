"""A small help desk for offline.prereg. A customer asks about a fee, and an agent searches for it.

Search results overlap. With `dedup`, a policy that the agent has seen is replaced by a pointer, as the
gateway would do. Like any outside harness, this one knows only the variables that `command` sets.
"""

import json
import os
import random
from pathlib import Path
from urllib.request import Request, urlopen

ACCOUNTS = ["basic", "student", "joint", "business", "premium", "savings"]
SMALL_PRINT = "The fee is taken on the first working day of each month, and shown on the statement. " * 6
INSTRUCTIONS = "Reply SEARCH to read policies, or ANSWER and the fee in dollars."
MAX_TURNS = 8


def chat(role, messages):
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
    body = json.dumps({"model": role, "messages": messages}).encode()
    with urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


def search_results(found, fees, seen, changes):
    """A policy in `seen` becomes a pointer, and `changes` counts what that did."""
    whole = [f"The {account} account costs ${fees[account]}. {SMALL_PRINT}" for account in found]
    sent = [
        f"See the {account} policy above." if account in seen else text
        for account, text in zip(found, whole, strict=True)
    ]
    changes["pointers"] += len(seen.intersection(found))
    changes["rewritten"] += sent != whole
    changes["bytes_cut"] += sum(map(len, whole)) - sum(map(len, sent))
    return "\n".join(sent)


def play(episode, changes):
    world = random.Random(f"{episode['task']['id']}/{episode['seed']}")
    fees = {account: world.randrange(1, 30) for account in ACCOUNTS}
    wanted = world.choice(ACCOUNTS)
    question = chat("user", [{"role": "user", "content": f"You hold this account: {wanted}"}])
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
    seen = set()
    for _ in range(MAX_TURNS):
        said = chat("agent", messages)
        if said.startswith("ANSWER"):
            return said == f"ANSWER {fees[wanted]}"
        found = world.sample(ACCOUNTS[: world.randint(4, 6)], 4)
        results = search_results(found, fees, seen if episode["params"]["dedup"] else set(), changes)
        seen.update(found)
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": results}]
    return False


if __name__ == "__main__":
    changes = {"pointers": 0, "rewritten": 0, "bytes_cut": 0}
    passed = play(json.loads(Path(os.environ["SPECDSL_EPISODE"]).read_text()), changes)
    Path(os.environ["SPECDSL_RESULT"]).write_text(json.dumps({"passed": passed, **changes}))
