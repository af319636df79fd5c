"""The compiler refuses the settings that a batch could not carry, and no others."""

import pytest

from tests.support.compiling import compiled, error_codes

CLAUDE, MINI, GPT5 = "anthropic/claude-haiku-4-5", "openai/gpt-4o-mini", "openai/gpt-5-mini"
THINKING = "thinking = { type = enabled, budget_tokens = 1024 }"


@pytest.mark.parametrize(
    ("name", "settings", "rest", "refused"),
    [
        (CLAUDE, "reasoning_effort = low", "", True),
        (CLAUDE, "seed = seed", "", True),
        (CLAUDE, f"{THINKING}  temperature = 1", "", True),
        (CLAUDE, "", "arm a {} arm b { agent.reasoning_effort = low }", True),
        (GPT5, "temperature = heat", "factor heat = [1, 0.5]", True),
        (CLAUDE, "", "arm a {} arm b { agent.reasoning_effort = low, agent.delivery = live }", False),
        (CLAUDE, f"{THINKING}  timeout = 5s  extra_body = {{ x = 1 }}", "", False),
        (GPT5, "temperature = 1.0  reasoning_effort = low", "", False),
        (MINI, 'temperature = 0  seed = seed  api_key = secret("KEY")  ping = true', "", False),
    ],
)
def test_a_setting_that_only_litellm_can_write_does_not_compile(tmp_path, name, settings, rest, refused):
    spec = f"""tasks = 1..2  environment prompt {{ user = "?" }}  budget {{ cost = $1 }}  {rest}
    model agent {{ name = "{name}"  max_tokens = 2k  delivery = batch  {settings} }}"""
    assert error_codes(compiled(tmp_path, spec)) == ["unavailable-here"] * refused
