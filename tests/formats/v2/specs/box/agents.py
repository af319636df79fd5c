"""Scripted agents for the quest world. They do the same work, and differ only in how long they sleep."""

import json


def steady(messages):
    """Sleeps until its energy is just full."""
    return work(messages, sleep_hours=12)


def restless(messages):
    """Wakes every few minutes, mostly to find that it is still tired, and pays for each look."""
    return work(messages, sleep_hours=0.1)


def sleepy(messages):
    """Sleeps past full energy, and so wastes half of it."""
    return work(messages, sleep_hours=24)


def work(messages, sleep_hours):
    if messages[-1]["role"] != "tool" or messages[-1]["content"].startswith("Error"):
        return calls(("look", {}))
    view = json.loads(messages[-1]["content"])
    quest = view["board"][0]
    short = quest["amount"] - view["bag"][quest["good"]]
    if short > view["energy"]:
        notes = f"Next: {quest['amount']} {quest['good']} for quest {quest['quest']}."
        return calls(("write_notes", {"notes": notes}), ("end_wake", {"minutes": sleep_hours * 60}))
    place = next(place for place, good in view["goods_by_place"].items() if good == quest["good"])
    fetch = [("travel", {"place": place}), ("gather", {"amount": short})] if short > 0 else []
    return calls(*fetch, ("travel", {"place": "village"}), ("hand_in", {"quest": quest["quest"]}))


def calls(*wanted):
    """An assistant's turn in the OpenAI format."""
    tool_calls = [
        {
            "id": f"call_{n}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for n, (name, arguments) in enumerate(wanted)
    ]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls}
