"""The floor: only the HTTP requests."""

import asyncio

import aiohttp

from benchmarks.programs.looping import URL, ask_all


async def main():
    async def ask(messages):
        body = {"model": "stand-in", "messages": messages, "max_tokens": 100}
        async with http.post(f"{URL}/chat/completions", json=body) as response:
            return (await response.json())["choices"][0]["message"]["content"]

    async with aiohttp.ClientSession() as http:
        await ask_all(ask)


asyncio.run(main())
