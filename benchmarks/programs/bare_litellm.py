"""LiteLLM with no cap, journal or analysis."""

import asyncio

import litellm

from benchmarks.programs.looping import URL, ask_all


async def ask(messages):
    reply = await litellm.acompletion(
        "openai/stand-in", messages, api_base=URL, api_key="none", max_tokens=100
    )
    return reply.choices[0].message.content


litellm.disable_hf_tokenizer_download = litellm.suppress_debug_info = True
asyncio.run(ask_all(ask))
