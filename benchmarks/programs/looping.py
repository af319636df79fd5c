"""The loop of the bare baselines. The command line is URL CALLS CONCURRENCY."""

import asyncio
import sys

URL = sys.argv[1]


async def ask_all(ask):
    calls, concurrency = map(int, sys.argv[2:])
    numbers = iter(range(calls))

    async def lane():
        for number in numbers:
            assert await ask([{"role": "user", "content": f"Question {number}"}]) == "ok"

    await asyncio.gather(*(lane() for _ in range(concurrency)))
