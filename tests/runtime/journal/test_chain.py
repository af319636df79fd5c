import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specdsl.errors import IntegrityError
from specdsl.plan.canonical import digest
from specdsl.records.calls import TextStored
from specdsl.records.chain import Chain
from specdsl.records.codec import encode_json
from specdsl.records.episodes import StepTaken
from specdsl_runtime.journal.scrub import Scrubber
from specdsl_runtime.meter.requests import Outline, Prefixes, expand
from tests.support.journal import closed, journal_text, started

QUICK = settings(derandomize=True, database=None, max_examples=60, deadline=None)
ROOT = "sha256:" + "a" * 64
BODIES = st.lists(st.tuples(st.sampled_from(["text", "step"]), st.text(max_size=20)), min_size=1, max_size=12)


def written(bodies):
    records = [
        TextStored(saved={"body": body}) if kind == "text" else StepTaken(body, {}) for kind, body in bodies
    ]
    lines = (
        journal_text(started(plan_hash=ROOT), *records, closed("complete")).encode().splitlines(keepends=True)
    )
    return lines, digest(lines[-1][:-1])


def read(data, **options):
    chain = Chain()
    return list(chain.read(io.BytesIO(data), **options)), chain


@QUICK
@given(BODIES, st.data())
def test_every_prefix_reads_as_its_whole_records(bodies, data):
    whole = b"".join(written(bodies)[0])
    cut = data.draw(st.integers(0, len(whole)))
    records, chain = read(whole[:cut])
    assert len(records) == whole[: cut + 1].count(b"\n")
    assert chain.torn == (chain.size < cut)


@QUICK
@given(BODIES, st.data())
def test_any_changed_byte_breaks_the_chain_or_moves_its_head(bodies, data):
    lines, head = written(bodies)
    changed = bytearray(b"".join(lines))
    changed[data.draw(st.integers(0, len(changed) - 2))] ^= data.draw(st.integers(1, 255))
    try:
        assert read(bytes(changed))[1].head != head
    except IntegrityError as error:
        assert "journal.jsonl" in error.message or "format version" in error.message


@QUICK
@given(BODIES, st.data())
def test_only_text_can_be_left_out(bodies, data):
    lines, head = written(bodies)
    kept = [line for line in lines if json.loads(line)["type"] != "text"]
    assert read(b"".join(kept), text_optional=True)[1].head == head
    del kept[data.draw(st.integers(0, len(kept) - 2))]
    with pytest.raises(IntegrityError):
        read(b"".join(kept), text_optional=True)


@QUICK
@given(
    st.text(st.characters(codec="utf-8", exclude_categories=["Z", "C"]), min_size=12), st.text(), st.text()
)
def test_a_secret_is_scrubbed_wherever_it_stands_and_restored(secret, before, after):
    scrubber, value = Scrubber({"KEY": secret}, "tag"), {"error": [before + secret + after]}
    assert scrubber.suspects(encode_json(value))
    assert secret not in scrubber.scrub(value)["error"][0]
    assert scrubber.restore(scrubber.scrub(value)) == value


@QUICK
@given(
    st.lists(
        st.tuples(st.lists(st.sampled_from("abc"), min_size=1, max_size=5), st.integers(0, 1)), max_size=12
    )
)
def test_requests_stored_as_prefixes_expand_to_what_was_sent(asked):
    prefixes, records, sent = Prefixes({}), {}, {}
    for number, (words, temperature) in enumerate(asked):
        call = 2 * number + 1
        sent[call] = {"temperature": temperature, "messages": [{"content": word} for word in words]}
        outline = Outline(bytes([temperature]), [word.encode() for word in words], "", "", call)
        records[call - 1] = TextStored(request=prefixes.shorten(outline, sent[call], Scrubber({})))
        prefixes.remember(outline)
    assert expand(sent, records.get) == sent


def test_a_key_that_was_cut_short_is_scrubbed_too():
    key = "sk-test-4f9a1c77e2b84d0f9b6e55aa"
    scrubber = Scrubber({"KEY": key})
    for text in (f"said {key[:22]}...", f"...{key[9:]} was refused"):
        assert scrubber.suspects(encode_json(text))
        assert "77e2b8" not in scrubber.scrub(text)


@pytest.mark.parametrize(
    ("secret", "holding"),
    [
        ("tenant_7f3a9c", lambda secret: {secret: 1}),
        ("839201774411", lambda secret: {"id": int(secret)}),
        ('pa"ss\\w\u00f6rd-123456', lambda secret: {"raw": json.dumps({"key": secret})}),
    ],
)
def test_a_secret_is_found_as_a_name_a_number_or_nested_json(secret, holding):
    scrubber = Scrubber({"KEY": secret})
    assert scrubber.suspects(encode_json(holding(secret)))
    assert secret[-6:] not in encode_json(scrubber.scrub(holding(secret)))
