"""How much of a rate limit a run uses, and what guards and binding rules cost a large one."""

from benchmarks.measuring import Row, at_most, execute
from benchmarks.studies import ONE_CALL, write_study
from benchmarks.troubled import TroubledProvider

_TEN_TURNS = """
async def run(episode):
    messages = [{"role": "user", "content": episode.id + " word" * 1600}]
    for _ in range(10):
        messages += [(await episode.call("agent", messages)).message, {"role": "user", "content": "Go on."}]
    return {"passed": True}
"""
_NO_CALL = 'async def run(episode):\n    return {"passed": int(episode.task["id"]) % 10 > 0}\n'
_GUARD = "guard errors { every = 20, rows = ended, when = mean(status == error) > 20%, then = pause }"
_CHECKS = {
    "a guard with `every = 20`": _GUARD,
    "a binding rule": "claim most { binding = true, require most = mean(passed) >= 80% }",
}


def rates(folder, quick):
    requests, tokens = {"limit": (5, 10)}, {"limit": (8000, 24_000), "by_tokens": True}
    cases = {
        "300 requests a minute, learned from 429s": (requests, "", 300, ONE_CALL),
        "the same, on two workers": (requests, "", 300, ONE_CALL, "--workers", "2"),
        "the same, in bursts of at most two, for 30 s": ({"limit": (5, 2)}, "", 150, ONE_CALL),
        "300 requests a minute, learned from headers": ({**requests, "headers": True}, "", 300, ONE_CALL),
        "300 requests a minute, written as `rate`": (requests, ", rate = { requests = 300 }", 300, ONE_CALL),
        "480k tokens a minute, learned from 429s": (tokens, "", 32, _TEN_TURNS),
    }
    for number, (work, (options, written, size, code, *flags)) in enumerate(cases.items()):
        episodes = 2 if quick else size
        with TroubledProvider(latency=0.01 if quick else 1, **options) as provider:
            model = provider.settings + written
            spec = write_study(folder / str(number), episodes, code, model=model, concurrency=16)
            execute(spec, episodes, *flags)
        rate, burst = options["limit"]
        share = provider.accepted / (burst + rate * (provider.times[-1] - provider.times[0]))
        yield Row(
            work,
            f"{share:.0%} of the rate, {provider.refused} refused",
            target="85% or more",
            met=share >= 0.85,
        )


def checks(folder, quick):
    episodes, costs = 40 if quick else 20_000, {}
    for number, (work, check) in enumerate({"": "", **_CHECKS}.items()):
        spec = write_study(folder / str(number), episodes, _NO_CALL)
        spec.write_text(f"{spec.read_text()}{check}\n")
        costs[work] = execute(spec, episodes)
    plain = costs.pop("")
    for check, cost in costs.items():
        work = f"{episodes:,} episodes with {check}"
        yield at_most(
            f"{work}, CPU", f"{cost.cpu:.1f} s", f"without: {plain.cpu:.1f} s", cost.cpu / plain.cpu, 2
        )
        ratio = cost.megabytes / plain.megabytes
        yield at_most(
            f"{work}, peak memory", f"{cost.megabytes:.0f} MB", f"without: {plain.megabytes:.0f} MB", ratio, 2
        )
