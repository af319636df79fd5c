"""From a provider's own JSON to dollars. The shapes follow the SDKs' types."""

from decimal import Decimal
from pkgutil import resolve_name

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specdsl.plan.prices import ExtraRates, Price, Rates
from specdsl.plan.setup import ModelSetup
from specdsl.records.billing import ListedModel
from specdsl_runtime.meter.listed_rates import listed_model
from specdsl_runtime.meter.pricing import Bound, Tariff
from specdsl_runtime.meter.usage import read_usage

RATES = Rates(input=2, output=10, cache_read="0.2", cache_write="2.5", cache_write_1h=4, reasoning=10)
LISTED = ListedModel(
    tokens={"audio_input": "30", "audio_output": "60", "image_output": "40", "cache_write_12h": "5"},
    fees={"web_search": "0.01"},
    multipliers={
        "priority": {"input": "2", "output": "3"},
        "flex": {"input": "0.5", "output": "0.5"},
        "fast": {"input": "2", "output": "2"},
        "us": {"input": "1.1", "output": "1.1"},
    },
)
PLAIN = "0.003"  # 1,000 tokens in and 100 out


def tariff(listed=LISTED, *, written=False, extra=None, **parameters):
    model = ModelSetup("agent", "openai/m", 100, Price(rates=RATES, extra=extra), parameters=parameters)
    return Tariff(model, listed, written=written)


def charged(answer, priced=None):
    priced, usage = priced or tariff(), read_usage(answer)
    charge = priced.charge(usage, priced.details(usage, priced.asked({})))
    return Decimal(charge.cost) / 10**9, charge.unrated


def chat(outside=None, **usage):
    counts = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    return {"choices": [], "usage": counts | usage, **(outside or {})}


def claude(**usage):
    return {"content": [], "usage": {"input_tokens": 1000, "output_tokens": 100, **usage}}


def response(*items, **usage):
    counts = {"input_tokens": 1000, "output_tokens": 100, "input_tokens_details": {"cached_tokens": 0}}
    return {"output": list(items), "usage": counts | usage}


def gemini(*candidates, **usage):
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 100, "totalTokenCount": 1100}
    return {"candidates": list(candidates), "usageMetadata": counts | usage}


def modality(name, count):
    return [{"modality": name, "tokenCount": count}]


SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
GROUNDED = {"groundingMetadata": {"webSearchQueries": ["a", "b"]}}
STEP = {"input_tokens": 500, "output_tokens": 50}
BILLS = {
    "thinking only in the total": (chat(total_tokens=2100), "0.013"),
    "reasoning beside the output": (
        chat(total_tokens=1150, completion_tokens_details={"reasoning_tokens": 50}),
        "0.0035",
    ),
    "reasoning inside the output": (chat(completion_tokens_details={"reasoning_tokens": 50}), PLAIN),
    "reasoning that no total holds": (chat(reasoning_tokens=900), "0.012"),
    "a reported cost": (chat(cost=0.02, mystery_units=4), "0.02"),
    "a reported cost below the price": (chat(cost=0.001), PLAIN),
    "a cost in parts": (chat(cost={"request_cost": 0.005, "total_cost": 0.008}), "0.008"),
    "a cost in ticks": (chat(cost_in_usd_ticks=50_000_000), "0.005"),
    "a gateway's fee on our own key": (
        chat(cost=0.001, is_byok=True, cost_details={"upstream_inference_cost": 0.02}),
        "0.021",
    ),
    "timings and zeros": (chat(queue_time=0.2, total_time=1.5, num_sources_used=0, novel=None), PLAIN),
    "DeepSeek's cache": (chat(prompt_cache_hit_tokens=500, prompt_cache_miss_tokens=500), "0.0021"),
    "Claude's cache inside a gateway's count": (chat(cache_read_input_tokens=500), "0.0021"),
    "Claude's cache beside a gateway's count": (
        chat(cache_read_input_tokens=500, total_tokens=1600),
        "0.0031",
    ),
    "a priority tier": (chat({"service_tier": "priority"}), "0.007"),
    "a flex tier": (chat({"service_tier": "flex"}), "0.0015"),
    "the default tier": (chat({"service_tier": "default"}), PLAIN),
    "audio both ways": (
        chat(prompt_tokens_details={"audio_tokens": 900}, completion_tokens_details={"audio_tokens": 50}),
        "0.0307",
    ),
    "a search shown only by a citation": (
        chat({"choices": [{"message": {"annotations": [{"type": "url_citation"}]}}]}),
        "0.013",
    ),
    "both of Claude's caches": (
        claude(
            cache_read_input_tokens=1000,
            cache_creation_input_tokens=300,
            cache_creation={"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 100},
        ),
        "0.0041",
    ),
    "Claude's searches": (
        claude(server_tool_use={"web_search_requests": 3, "web_fetch_requests": 2}),
        "0.033",
    ),
    "a speed in a region": (claude(speed="fast", inference_geo="us", service_tier="standard"), "0.0066"),
    "a compaction": (
        claude(iterations=[{"type": "compaction", **STEP}, {"type": "message", **STEP}]),
        "0.0045",
    ),
    "hosted searches": (response(SEARCH, SEARCH, {"type": "function_call"}), "0.023"),
    "fewer billed searches than items": (
        response(SEARCH, SEARCH) | {"tool_usage": {"web_search": {"num_requests": 1}}},
        "0.013",
    ),
    "a twelve-hour cache": (
        response(
            input_tokens_details={
                "cached_tokens": 0,
                "cache_write_tokens": 1000,
                "cache_write_tokens_details": {"ttl_12h_tokens": 600, "ttl_30m_tokens": 400},
            }
        ),
        "0.005",
    ),
    "embeddings": ({"data": [], "usage": {"prompt_tokens": 1000, "total_tokens": 1500}}, PLAIN),
    "Gemini's thoughts and tools": (
        gemini(thoughtsTokenCount=400, toolUsePromptTokenCount=2000, totalTokenCount=3500),
        "0.011",
    ),
    "Gemini's image": (gemini(candidatesTokensDetails=modality("IMAGE", 100)), "0.006"),
    "Gemini's grounding": (gemini(GROUNDED), "0.023"),
    "Vertex's priority": (gemini(trafficType="ON_DEMAND_PRIORITY"), "0.007"),
    "Bedrock's cache": (
        {
            "usage": {
                "inputTokens": 1000,
                "outputTokens": 100,
                "cacheReadInputTokens": 500,
                "totalTokens": 1600,
            }
        },
        "0.0031",
    ),
}


@pytest.mark.parametrize("case", BILLS)
def test_the_books_equal_the_bill(case):
    answer, bill = BILLS[case]
    assert charged(answer) == (Decimal(bill), ())


@pytest.mark.parametrize(
    ("answer", "name"),
    [
        (chat(gpu_seconds=2.5), "2.5 of `gpu_seconds`"),
        (chat(gpu_seconds="7"), "7 of `gpu_seconds`"),
        (chat(completion_tokens_details={"hologram_tokens": 9}), "9 of `hologram_tokens`"),
        (chat(extras=[{"credits": 1}, {"credits": 2}]), "3 of `credits`"),
        (chat(prompt_tokens_details={"audio_tokens": 9}), "9 tokens of `audio_input`"),
        (chat({"service_tier": "scale"}), "the service tier `scale`"),
        (chat(billing={"plan_tier": "gold"}), "the service tier `gold`"),
        (claude(inference_geo="mars"), "the region `mars`"),
        (claude(server_tool_use={"web_search_requests": 1}), "1 of `web_search`"),
        (claude(iterations=[{"type": "advisor_message", **STEP}]), "550 of `advisor_message_tokens`"),
        (response({"type": "code_interpreter_call"}), "1 of `code_interpreter`"),
        (response({"type": "teleport_call"}), "1 of `teleport`"),
        (gemini(dreamTokenCount=5), "5 of `dreamTokenCount`"),
    ],
)
def test_usage_with_no_rate_is_named_and_the_rest_is_a_floor(answer, name):
    assert charged(answer, tariff(ListedModel())) == (Decimal(PLAIN), (name,))


def test_the_specs_own_rates_win_over_the_listed_ones():
    extra = ExtraRates(fees={"gpu_seconds": "0.002", "web_search": 0}, multipliers={"priority": 4})
    answer = chat({"service_tier": "priority"}, gpu_seconds=2.5, num_search_queries=9)
    assert charged(answer, tariff(written=True, extra=extra)) == (Decimal("0.017"), ())


@pytest.mark.parametrize(("served", "bill"), [("flex", PLAIN), (None, PLAIN), ("default", "0.006")])
def test_a_written_price_is_for_the_tier_that_the_spec_sets(served, bill):
    priced = tariff(written=True, service_tier="flex")
    assert charged(chat({"service_tier": served}), priced) == (Decimal(bill), ())
    assert priced.worst_cost(Bound(1000, 100)) >= Decimal(bill) * 10**9


def test_a_tier_that_was_asked_for_is_charged_unless_the_reply_names_another():
    priced = tariff(extra_body={"service_tier": "fast"})
    assert charged(chat(), priced)[0] == Decimal("0.007")
    assert charged(chat({"service_tier": "default"}), priced)[0] == Decimal(PLAIN)


def test_a_regional_address_costs_more():
    assert charged(chat(), tariff(api_base="https://us.api.openai.com/v1"))[0] == Decimal("0.0033")


def test_the_table_gives_fees_ratios_and_limits():
    assert listed_model("openai/gpt-4o-search-preview").fees["request"] == "0.025"
    assert listed_model("gemini/gemini-2.5-flash").one_search_fee
    assert listed_model("xai/grok-4.5").reasoning_tokens > 100_000
    assert not listed_model("openai/gpt-5.4").reasoning_tokens
    mini = Rates(input="0.15", output="0.6", cache_read=0, cache_write=0, cache_write_1h=0, reasoning="0.6")
    model = ModelSetup("agent", "openai/gpt-4o-mini", 100, Price(rates=mini))
    priced = Tariff(model, listed_model(model.name), written=False)
    assert charged(chat({"service_tier": "priority"}), priced)[0] == Decimal("0.00035")  # at $0.25 and $1


@pytest.mark.parametrize(
    "answer",
    [
        {},
        {"usage": {"prompt_tokens": 9}},
        chat(prompt_tokens=-1),
        chat(total_tokens="many"),
        chat(cost=float("nan")),
        chat(prompt_tokens=0, completion_tokens=0, total_tokens=0),
        chat(prompt_tokens_details={"cached_tokens": 1001}),
    ],
)
def test_counts_that_make_no_sense_are_unknown(answer):
    assert read_usage(answer) is None


@pytest.mark.parametrize(
    ("usage", "floor"),
    [
        ({"prompt_tokens": 1000, "total_tokens": 1100}, PLAIN),
        ({"cost": 5}, "5"),
        ({"prompt_tokens": 0, "completion_tokens": 0, "cost": 5}, "5"),
        ({"prompt_tokens": -1, "completion_tokens": "many", "cost": 5}, "5"),
    ],
)
def test_a_usage_that_lacks_a_count_is_only_a_floor(usage, floor):
    assert read_usage({"usage": usage}).partial
    assert charged({"usage": usage})[0] == Decimal(floor)


@pytest.mark.parametrize("usage", [{"prompt_tokens": 0, "completion_tokens": 0}, {"cost": float("nan")}])
def test_a_headers_cost_outlasts_a_usage_that_makes_no_sense(usage):
    found = read_usage({"usage": usage}, header_cost="5")
    assert (found.cost, found.partial) == (5_000_000_000, True)


def test_litellms_account_is_believed_only_for_a_shape_that_we_cannot_read():
    translated = {"prompt_tokens": 7, "completion_tokens": 0, "total_tokens": 7}
    assert read_usage({"usage": {"prompt_tokens": 7}}, translated) is None
    assert read_usage({"eval_count": 0}, translated).input_tokens == 7


def ones(model):
    """An instance of an SDK's type, as JSON, with 1 in each count."""
    filled = {}
    for name, field in model.model_fields.items():
        kinds = getattr(field.annotation, "__args__", [field.annotation])
        if int in kinds:
            filled[name] = 1
        elif hasattr(kinds[0], "model_fields"):
            filled[name] = ones(kinds[0])
    return filled


@pytest.mark.parametrize(
    "model",
    [
        "openai.types:CompletionUsage",
        "openai.types.responses:ResponseUsage",
        "anthropic.types.beta:BetaUsage",
    ],
)
def test_every_count_in_the_official_sdks_is_understood(model):
    usage = ones(resolve_name(model))
    usage |= {name: 100 for name in usage if name.split("_")[0] in ("prompt", "input") and usage[name] == 1}
    assert charged({"usage": usage})[1] == ()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "a"]), inner),
    max_leaves=4,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.sampled_from(sorted(BILLS)), st.data())
def test_any_damage_to_a_usage_is_unknown_or_is_charged_for_its_total(case, data):
    answer = dict(BILLS[case][0])
    place = "usage" if "usage" in answer else "usageMetadata"
    answer[place] = answer[place] | {data.draw(st.sampled_from([*answer[place], "novel"])): data.draw(JSON)}
    if usage := read_usage(answer):
        total = answer[place].get("total_tokens")
        counted = usage.input_tokens + usage.output_tokens
        cost_alone = not counted and usage.partial and usage.cost  # which leaves the call unsettled
        assert cost_alone or counted >= (total if isinstance(total, int | float) else 0)
        assert charged(answer)[0] > 0
