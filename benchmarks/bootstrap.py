"""A cluster bootstrap of a ratio of sums: specdsl, a plain Python loop, and scipy."""

from benchmarks.measuring import at_most, duration, faster, measure, memory, program

_LOOP_PICKS = 5_000_000  # the loop's time is linear in its draws, so a long one is cut short and scaled


def _resample(way, clusters, draws):
    return measure(*program("resample"), way, str(clusters), str(draws))


def compare(_folder, quick):
    draws = 1000 if quick else 10_000
    for clusters in (96,) if quick else (96, 10_000):
        looped = min(draws, _LOOP_PICKS // clusters)
        loop = _resample("loop", clusters, looped)
        # In turn, since a shared machine's speed drifts by more than these two differ.
        rounds = [
            [_resample(way, clusters, draws) for way in ("specdsl", "scipy")]
            for _ in range(1 if quick else 3)
        ]
        ours, scipy = sorted(rounds, key=lambda both: both[0].json["seconds"] / both[1].json["seconds"])[
            len(rounds) // 2
        ]
        work, seconds = f"ratio of sums, {draws:,} draws, {clusters:,} clusters", ours.json["seconds"]
        name = "plain loop" if looped == draws else f"plain loop, scaled from {looped:,} draws"
        theirs = scipy.json["seconds"]
        if clusters == 96:  # about 12 ms, most of it the random numbers that the method fixes
            yield at_most(
                work, duration(seconds), f"batched scipy: {duration(theirs)}", seconds / theirs, 1.25
            )
        else:
            yield faster(work, seconds, name, loop.json["seconds"] * draws / looped, 30)
            yield faster(work, seconds, "batched scipy", theirs, 1)
        yield memory(work, ours.megabytes, 100)
