"""The scripted models of offline.prereg. Each is a function from the messages to the reply's text."""

import random
import re

SEARCHES = 5
SLIP_RATE = 0.25


def customer(messages):
    return f"What does my {messages[-1]['content'].split()[-1]} account cost each month?"


def agent(messages):
    """Search a fixed number of times, then answer from what turned up. It slips as often in either arm."""
    if sum(message["role"] == "assistant" for message in messages) < SEARCHES:
        return "SEARCH"
    account = re.search(r"my (\w+) account", messages[1]["content"])[1]
    fee = re.search(rf"The {account} account costs \$(\d+)", " ".join(m["content"] for m in messages))
    slips = random.Random(messages[-1]["content"]).random() < SLIP_RATE
    return f"ANSWER {fee[1] if fee and not slips else 'unknown'}"
