"""Requests and replies come back from the journal as they were, and it grows only with new text."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specdsl.plan.setup import ModelSetup
from specdsl.records.calls import TextStored
from specdsl_environments.episode import Reply
from specdsl_runtime.formats import responses
from specdsl_runtime.journal.scrub import Scrubber
from specdsl_runtime.meter.deltas import applied, delta
from specdsl_runtime.meter.requests import Outline, Prefixes, expand
from specdsl_runtime.meter.stored_replies import read_reply, stored_reply

KEY = "sk-test-0123456789abcdefghij"
SCRUBBER = Scrubber({"KEY": KEY})
LINES = [
    "The first of the rules, in full. ",
    "Another rule that is long enough\n",
    "x",
    " ",
    "word " * 30,
    "ab" * 150,
]
TEXT = st.lists(st.sampled_from(LINES), max_size=14).map("".join)
VALUES = st.recursive(
    st.none() | st.integers(2, 4) | TEXT | st.sampled_from(["list", "text"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["a", "new"]), inner),
    max_leaves=8,
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.tuples(VALUES, VALUES) | st.tuples(TEXT, TEXT) | st.tuples(st.lists(TEXT), st.lists(TEXT)))
def test_a_delta_gives_the_new_value(pair):
    old, new = pair
    assert applied(old, json.loads(json.dumps(delta(old, new)))) == new


def prose(seed, sentences):
    words = random.Random(seed)
    return "".join(f"This is the sentence numbered {words.random()}. " for _ in range(sentences))


def history(first, last):
    return [{"role": "user", "content": prose(turn, 5)} for turn in range(first, last)]


RULES = prose("rules", 200) + KEY
UNBROKEN = {
    "short sentences": "Be fair. " * 500,
    "one line of JSON": json.dumps({str(n): n**3 for n in range(400)}, separators=(",", ":")),
    "one word": random.Random(1).randbytes(2500).hex(),
    "Chinese": "".join(random.Random(1).choices("天地玄黄宇宙洪荒日月盈。", k=5000)),
}
GROWING = {
    "a changing system prompt": lambda n: {
        "messages": [{"role": "system", "content": f"Turn {n}. {RULES} Left: {99 - n}"}, *history(0, n)]
    },
    "a sliding window": lambda n: {"messages": history(max(0, n - 20), n)},
    "one message that grows": lambda n: {"messages": [{"role": "user", "content": prose(0, 5 * n)}]},
    "changing instructions": lambda n: {
        "$format": "responses",
        "instructions": f"{n} {RULES}",
        "input": history(0, n),
    },
}


@pytest.mark.parametrize("kind", GROWING)
def test_the_journal_grows_only_with_new_text(kind):
    prefixes, records, sent = Prefixes({}), {}, {}
    for turn in range(1, 61):
        request = sent[2 * turn] = GROWING[kind](turn)
        outline = Outline.of(ModelSetup("agent", "m", 9, None), request)
        records[2 * turn - 1] = TextStored(
            request=SCRUBBER.scrub(prefixes.shorten(outline, request, SCRUBBER))
        )
        outline.call = 2 * turn
        prefixes.remember(outline)
    assert SCRUBBER.restore(expand(sent, records.get)) == sent
    new_text = len(RULES) + 60 * len(prose(0, 5))
    assert len(json.dumps([record.request for record in records.values()])) < 1.6 * new_text


@pytest.mark.parametrize("kind", UNBROKEN)
def test_text_with_no_long_sentences_is_shared_though_it_changes_in_three_places(kind):
    text = UNBROKEN[kind]
    old, new = (f"{n}{text[:2000]}{n}{text[2000:]}{n}" for n in (1, 22))
    assert applied(old, delta(old, new)) == new
    assert len(json.dumps(delta(old, new), ensure_ascii=False)) < 400


def test_no_cut_makes_a_short_secret_of_part_of_a_word():
    scrubber, words = Scrubber({"PIN": "4711"}), "a4711,4711b," * 60
    for shift in range(12):
        old, new = (f"{mark}{words[shift:]}{mark}" for mark in ("x", "4711yy"))
        change = delta(old, scrubber.scrub(new))
        assert scrubber.scrub(change) == change


@pytest.mark.parametrize("streamed", [False, True])
def test_a_reply_is_stored_without_what_it_repeats_of_its_request(streamed):
    request = {"$format": "responses", "instructions": prose(1, 200), "input": "Hello"}
    said = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Hi"}]}
    body = {"status": "completed", "instructions": request["instructions"], "output": [said]}
    events = [*responses.write_events(body, request)]
    events[3:3] = [("d", {"delta": word, "n": n}) for n, word in enumerate("abc")]
    reply = Reply(responses.read_choices(body), "m", None, body, events if streamed else None)
    records = {0: TextStored(request={"whole": request}), 2: stored_reply(reply, request, SCRUBBER)}
    assert read_reply(records.get, 1, 2, "m", None) == reply
    assert len(json.dumps(records[2].wire)) < 3000
