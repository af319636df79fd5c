"""The registered methods that belong to one study, and so are not in the language."""

from collections import Counter, defaultdict

import numpy as np


def gain_over_oracle(rows):
    """The oracle guesses each alert's commonest cause, and is fitted to whatever rows it is given."""
    causes = defaultdict(Counter)
    for alert, cause in zip(rows["alert"], rows["cause"], strict=True):
        causes[alert][cause] += 1
    oracle = sum(max(counts.values()) for counts in causes.values())
    return (rows["found"].sum() - oracle) / len(rows["found"])


def noise_floor(rows, bins, draws, seed):
    """The mean calibration error of a model that has these confidences and is perfectly calibrated."""
    confidence, chance = rows["confidence"], np.random.default_rng(seed)
    places = np.minimum((confidence * bins).astype(int), bins - 1)
    gaps = ((chance.random(len(confidence)) < confidence) - confidence for _ in range(draws))
    return np.mean([np.abs(np.bincount(places, gap)).sum() / len(gap) for gap in gaps])


def anova(rows, of):
    from scipy.stats import f_oneway

    found = f_oneway(*(rows[of][rows["arm"] == arm] for arm in sorted(set(rows["arm"]))))
    return {"value": found.statistic, "p": found.pvalue}


def log_rank(rows, time, event):
    from scipy.stats import CensoredData, logrank

    sides = (rows["arm"] == arm for arm in sorted(set(rows["arm"])))
    found = logrank(*(CensoredData.right_censored(rows[time][own], ~rows[event][own]) for own in sides))
    return {"value": found.statistic, "p": found.pvalue}
