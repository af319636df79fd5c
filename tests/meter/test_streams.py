"""Streams that are garbled, or whose events disagree about what happened and what it cost."""

import asyncio

import pytest

from specdsl.plan.setup import ModelSetup
from specdsl_runtime.formats import FORMAT, chat, messages, responses
from specdsl_runtime.formats.events import encode_events
from specdsl_runtime.meter.prepare import prepare
from specdsl_runtime.meter.providers.outcomes import ended_in_error, refusal
from specdsl_runtime.meter.providers.transport import Received, receive
from specdsl_runtime.meter.usage import read_usage

TEXT = {"choices": [{"delta": {"content": "Hi"}}]}
STOP = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
COMPLETED = {"type": "response.completed", "response": {"status": "completed", "output": []}}


def read(wire, *events):
    async def chunks():
        yield b"".join(e if isinstance(e, bytes) else encode_events([(None, e)]) for e in events)

    received = Received(200, {})
    asyncio.run(receive(received, chunks(), wire, 0, None, 0))
    usage = read_usage(received.answer)
    return usage, ended_in_error(received, usage)


def used(outputs, **more):
    return {"usage": {"prompt_tokens": 10, "completion_tokens": outputs, **more}}


def claude(opening, **closing):
    return (
        {"type": "message_start", "message": {"usage": {"input_tokens": opening, "output_tokens": 1}}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": closing},
    )


@pytest.mark.parametrize(
    ("wire", "events"),
    [(chat, (TEXT, STOP)), (messages, claude(9, output_tokens=5)), (responses, [COMPLETED])],
)
def test_a_garbled_event_is_a_fault_and_a_keep_alive_is_not(wire, events):
    assert "not valid JSON" in read(wire, '{"delta": {"text": "Hel', *events)[1].message
    assert read(wire, "ping", "{}", *events)[1] is None


def test_a_completed_response_does_not_undo_an_error():
    assert "boom" in read(responses, {"type": "error", "message": "boom"}, COMPLETED)[1].message


def ending(word):
    return {"choices": [{"delta": {}, "finish_reason": word}]}


@pytest.mark.parametrize(
    ("wire", "events"),
    [
        (chat, (TEXT, ending("error"), STOP)),
        (chat, (TEXT, ending("length"), ending("abort"))),
        (chat, (TEXT, {"object": "error", "message": "boom"}, STOP)),
        (chat, (TEXT, b'error: {"code": 500, "message": "boom"}\n\n', STOP)),
        (messages, (b'event: error\ndata: {"message": "boom"}\n\n', *claude(9, output_tokens=5))),
        (messages, ({"type": "error", "error": {"message": "boom"}}, *claude(9, output_tokens=5))),
        (responses, (b'event: error\ndata: {"message": "boom"}\n\n', COMPLETED)),
        (responses, [COMPLETED | {"type": "response.failed"}]),
        (
            responses,
            [COMPLETED | {"response": {"status": "failed", "incomplete_details": {"reason": "max_tokens"}}}],
        ),
    ],
)
def test_no_other_word_in_a_stream_hides_its_error(wire, events):
    assert "ended in an error" in read(wire, *events)[1].message


@pytest.mark.parametrize("word", ["length", "content_filter"])
def test_a_closing_stop_does_not_hide_that_a_reply_was_cut_short(word):
    whole = chat.assemble([(None, event) for event in (TEXT, ending(""), ending("null"), ending(word), STOP)])
    assert whole["choices"][0]["finish_reason"] == word


@pytest.mark.parametrize(
    "more",
    [{"cost": {"input_cost": 0.2, "output_cost": 0.3}}, {"cost_details": {"upstream_inference_cost": 0.5}}],
)
def test_a_cost_with_no_total_is_not_zero(more):
    assert read(chat, TEXT, STOP, used(1, **more))[0].cost == 500_000_000


def test_a_later_usage_never_lowers_an_earlier_one():
    usage, _ = read(chat, TEXT | used(90, cost=0.5), STOP, used(0))
    assert (usage.output_tokens, usage.cost) == (90, 500_000_000)
    assert read(messages, *claude(1000, input_tokens=0, output_tokens=5))[0].input_tokens == 1000


def test_a_cache_that_is_reported_only_at_the_end_is_not_counted_twice():
    usage, _ = read(messages, *claude(1000, input_tokens=10, cache_read_input_tokens=990, output_tokens=5))
    assert (usage.input_tokens, usage.cached_tokens) == (1000, 990)


def test_a_running_count_does_not_settle_a_stream_that_broke_off():
    usage, fault = read(chat, TEXT | used(1))
    assert usage is None and fault


def test_a_stream_with_no_finish_reason_is_whole_only_with_its_usage_and_end_mark():
    assert read(chat, TEXT, used(1), chat.DONE)[1] is None
    assert read(chat, TEXT, chat.DONE)[1] and read(chat, TEXT, used(1))[1]


@pytest.mark.parametrize("status", [400, 500, 502])
def test_an_error_status_is_charged_the_usage_that_it_reports(status):
    fault = refusal(Received(status, {}, answer={"error": "Upstream failed.", **used(7, cost="2e-4")}))
    assert (fault.usage.output_tokens, fault.usage.cost) == (7, 200_000)


def test_a_nested_number_of_choices_is_not_forwarded():
    asked = {FORMAT: "chat", "messages": [], "sampling_params": {"n": 9, "top_k": 2}}
    assert prepare(ModelSetup("agent", "hosted_vllm/m", 9, None), asked)["sampling_params"] == {"top_k": 2}
