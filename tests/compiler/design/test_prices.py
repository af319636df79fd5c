import subprocess
import sys
from decimal import Decimal

import pytest

from specdsl.compiler.design import prices
from specdsl.plan.prices import Price
from tests.support.compiling import compiled, error_codes, plan_of

PLAIN = {"input_cost_per_token": 1.0000000000000001e-06, "output_cost_per_token": 4e-06}
TABLE = {
    "plain": {**PLAIN, "litellm_provider": "openai", "input_cost_per_token_batches": 1e-09},
    "a/zero-write": {**PLAIN, "cache_creation_input_token_cost": 0.0, "cache_read_input_token_cost": 1e-07},
    "a/long": {
        **PLAIN,
        "cache_read_input_token_cost": 1e-07,
        "cache_creation_input_token_cost": 1.25e-06,
        "cache_creation_input_token_cost_above_1hr": 2e-06,
        "output_cost_per_reasoning_token": 6e-06,
        "input_cost_per_token_above_100k_tokens": 5e-06,
        "output_cost_per_token_above_100k_tokens": 8e-06,
        "cache_creation_input_token_cost_above_1hr_above_100k_tokens": 1.1e-05,
        "off_peak_pricing": {"input_cost_per_token": 1e-09},
    },
    "a/ranged": {
        "tiered_pricing": [
            {**PLAIN, "range": [0, 32000.0]},
            {"input_cost_per_token": 2e-06, "output_cost_per_token": 9e-06, "range": [32000.0, 128000.0]},
        ]
    },
    "latest": {"alias_of": "plain"},
    "a/zero": {"input_cost_per_token": 0, "output_cost_per_token": 0},
    "a/by-request": {**PLAIN, "input_cost_per_request": 0.005},
    "a/no-output": {"input_cost_per_token": 1e-06},
}


def spec(name, more=""):
    model = f'model agent {{ name = "{name}", max_tokens = 10 {more} }}\n'
    return model + 'budget { cost = $1 }\nenvironment prompt { user = "Hello" }\n'


def spelt(price):
    """Input, output, cache read, cache write, one-hour write and reasoning, by tier."""
    tiers = {0: price.rates} | {tier.above_tokens: tier.rates for tier in price.tiers}
    return {size: " ".join(rates.model_dump(mode="json").values()) for size, rates in tiers.items()}


@pytest.fixture
def table(monkeypatch):
    rows = dict(TABLE)
    monkeypatch.setattr(prices, "_table", lambda: rows)
    return rows


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("openai/plain", {0: "1 4 1 1 1 4"}),
        ("openai/latest", {0: "1 4 1 1 1 4"}),
        ("a/zero-write", {0: "1 4 0.1 1 1 4"}),
        ("a/long", {0: "1 4 0.1 1.25 2 6", 100_000: "5 8 0.5 6.25 11 12"}),
        ("a/ranged", {0: "1 4 1 1 1 4", 32_000: "2 9 2 2 2 9"}),
    ],
)
def test_list_rates_are_frozen_and_no_missing_rate_is_free(tmp_path, table, name, rates):
    assert spelt(plan_of(tmp_path, spec(name)).prices[name]) == rates


@pytest.mark.parametrize("name", ["a/zero", "a/by-request", "a/no-output", "anthropic/plain", "a/invented"])
def test_an_unpriced_model_is_never_free(tmp_path, table, name):
    assert error_codes(compiled(tmp_path, spec(name))) == ["unpriced-model"]


def test_prices_stay_until_they_are_updated(tmp_path, table):
    first = plan_of(tmp_path, spec("plain"))
    table["plain"] = {**TABLE["plain"], "input_cost_per_token": 3e-06}
    assert plan_of(tmp_path, spec("plain"), previous=first) == first
    assert (
        plan_of(tmp_path, spec("plain"), previous=first, update_prices=True).prices["plain"].rates.input == 3
    )


def test_a_written_price_may_have_tiers(tmp_path):
    tier = "{ above = 9k, input = $2, output = $6 }"
    price = f"price = {{ input = $1, output = $5, cache_read = $0.10, tiers = [{tier}] }}"
    plan = plan_of(tmp_path, spec("openai/mine", price))
    assert not plan.prices
    written = Price.model_validate(plan.design.models["agent"]["price"])
    assert spelt(written) == {0: "1 5 0.1 1 1 5", 9000: "2 6 0.2 2 2 6"}


def test_the_bundled_table_has_the_long_context_tier(tmp_path):
    [price] = plan_of(tmp_path, spec("anthropic/claude-haiku-5-5")).prices.values()
    [tier] = price.tiers
    assert (tier.above_tokens, tier.rates.input / price.rates.input) == (100_000, Decimal(5))


def test_compiling_imports_nothing_heavy(tmp_path):
    plan_of(tmp_path, spec("openai/gpt-4o-mini"))
    program = (
        "import sys, pathlib; from specdsl.compiler.pipeline import compile_spec;"
        "assert compile_spec(pathlib.Path('study.prereg')).plan;"
        "print(*{'litellm', 'scipy', 'duckdb', 'matplotlib'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).strip() == ""
