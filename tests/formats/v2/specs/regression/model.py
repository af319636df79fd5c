"""A scripted model. It slips on hard sums, and on many more unless its prompt asks for steps."""

import random
import re


def reply(messages):
    system, question = messages[0]["content"], messages[-1]["content"]
    a, b, c = map(int, re.findall(r"\d+", question))
    hard = random.Random(question).random() < 0.12
    careless = random.Random(system + question).random() < (0.02 if "step" in system else 0.25)
    return f"Answer: {a * b + c - (10 if hard or careless else 0)}"
