"""A scripted model. It does sums in its head, where it tends to drop a carry, unless asked for steps."""

import random
import re


def reply(messages):
    system, question = messages[0]["content"], messages[-1]["content"]
    a, b, c = map(int, re.findall(r"\d+", question))
    in_steps = "step" in system
    slips = random.Random(system + question).random() < (0.1 if in_steps else 0.45)
    product = a * b - (10 if slips else 0)
    working = f"{a} * {b} = {product}\n{product} + {c} = {product + c}\n" if in_steps else ""
    return f"{working}Answer: {product + c}"
