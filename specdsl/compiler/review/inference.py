"""Unsound inference: no significance read as no effect, too few clusters, and unadjusted p-values."""

import re
from collections.abc import Iterator
from decimal import Decimal

from specdsl.compiler.review.findings import NamedRule, ReviewFinding, counted, rules_of
from specdsl.compiler.review.possibilities import quantity
from specdsl.compiler.review.ranges import RangeScope
from specdsl.compiler.review.sizes import Sizes
from specdsl.diagnostics import listing
from specdsl.methods.intervals import INTERVALS, Resampling
from specdsl.plan.analysis import Estimate, PythonValue
from specdsl.plan.bars import Bar, bars_in, criteria
from specdsl.plan.base import spell_decimal
from specdsl.plan.expressions import Aggregate, Apply, Constant, Expr, Result, conjuncts, walk
from specdsl.plan.spelling import spell, spell_keys
from specdsl.plan.stopping_conditions import P_FIELDS

_USUAL_MARGIN = Decimal("0.05")
# An outcome so named says that the data settled nothing, which is what a wide interval does show.
_INCONCLUSIVE = re.compile(
    "unclear|inconclusive|uncertain|undecided|unresolved|unknown|unproven|indeterminate|ambiguous|underpowered"
    "|uninformative|insufficient|mixed|weak|suggestive|directional|evidence|detect|significant"
    "|not_(shown|supported|replicated)",
    re.IGNORECASE,
)


def check_absence_of_evidence(sizes: Sizes) -> Iterator[ReviewFinding]:
    """A bar that less data meets more easily, unless another on the same estimate needs more."""
    for owner in rules_of(sizes.plan):
        shared = [
            bar
            for expr in (*owner.rule.assume.values(), *owner.rule.require.values())
            for bar in bars_in(expr)
        ]
        for kind, name, expr in criteria(owner.rule):
            if kind == "assume" or (kind == "outcome" and _INCONCLUSIVE.search(name)):
                continue
            bars = list(bars_in(expr))
            guarded = {
                bar.result.estimate for bar in (*shared, *bars) if bar.result and _harder_with_less_data(bar)
            }
            for bar in bars:
                if bar.result and _easier_with_less_data(bar) and bar.result.estimate not in guarded:
                    yield _absence(sizes, owner, kind, name, bar, bar.result)
                    break


def check_clusters(sizes: Sizes) -> Iterator[ReviewFinding]:
    for name, estimate in sizes.plan.analysis.estimates.items():
        interval = estimate.interval
        if interval is None or not isinstance(method := INTERVALS[interval.method].computation, Resampling):
            continue
        enough = method.enough_clusters
        if estimate.selection.table != "episodes" and "episode" in (key.name for key in interval.cluster):
            continue
        clusters, within = enough, ""
        for where in (None, *_subgroups(estimate)):
            count = min(
                sizes.distinct(estimate.selection, estimate.by, interval.cluster, where), default=enough
            )
            if count < clusters:
                clusters, within = count, "" if where is None else f" where `{spell(where)}`"
        if clusters < enough:
            message = (
                f"`{name}` is bootstrapped over {counted(clusters, 'cluster')} "
                f"(`{spell_keys(interval.cluster)}`){within}"
                f"{' in its smallest group' if estimate.by else ''}. "
                f"Below {enough}, the interval is too narrow: it misses the true value more often "
                "than its level says."
            )
            fix = (
                f"Plan {enough} or more, or use an interval made for small samples: "
                "`wilson()` or `tango()` for rates, `t(cluster = task)` for a mean."
            )
            yield ReviewFinding("few-clusters", (name,), (f"estimate {name}", "interval"), message, fix)


def _subgroups(estimate: Estimate) -> Iterator[Expr]:
    """The filters of its aggregates. A total's is left out, since there the other clusters count as 0."""
    for node in () if isinstance(estimate.value, PythonValue) else walk(estimate.value):
        if isinstance(node, Aggregate) and node.where is not None and node.function not in ("count", "sum"):
            yield node.where


def check_families(sizes: Sizes) -> Iterator[ReviewFinding]:
    """A claim that needs all of several tests to pass has one chance to be wrong, and needs no adjustment."""
    chances: dict[frozenset[str], int] = {}
    readers: dict[str, tuple[str, str]] = {}
    estimates: dict[str, None] = {}
    for name, claim in sizes.plan.analysis.claims.items():
        for kind, criterion, expr in criteria(claim):
            if kind != "assume" and (tests := _unadjusted_p_bars(expr)):
                readers.setdefault(name, (kind, criterion))
                estimates |= dict.fromkeys(bar.result.estimate for bar in tests if bar.result)
        ways = [list(claim.require.values()), *([each.when] for each in claim.outcomes if each.when)]
        for conditions in ways:
            if tests := [bar for expr in conditions for bar in _unadjusted_p_bars(expr)]:
                parts = (part for expr in conditions for part in conjuncts(expr) if _unadjusted_p_bars(part))
                count = min(_chances(sizes, part, each_group=bool(claim.by)) for part in parts)
                chances[frozenset(spell(bar.term) for bar in tests)] = count
    # A claim that needs another's tests and more can be wrong only when that one is.
    total = sum(count for tests, count in chances.items() if not any(other < tests for other in chances))
    if total > 1:
        yield _no_family(sizes, readers, list(estimates), total)


def check_adjusted(sizes: Sizes) -> Iterator[ReviewFinding]:
    families = sizes.plan.analysis.families
    homes = {member: name for name, family in families.items() for member in family.members}
    read = (
        node for owner in rules_of(sizes.plan) for *_, expr in criteria(owner.rule) for node in walk(expr)
    )
    adjusted = {node.estimate for node in read if isinstance(node, Result) and node.field == "p_adjusted"}
    for owner in rules_of(sizes.plan):
        for kind, name, expr in criteria(owner.rule):
            for member in {bar.result.estimate: None for bar in _unadjusted_p_bars(expr) if bar.result}:
                if member in homes and member not in adjusted:
                    message = (
                        f"`{name}` reads `{member}.p`, so the family `{homes[member]}` does not protect it."
                    )
                    yield owner.finding("unadjusted-p", kind, name, message, f"Read `{member}.p_adjusted`.")


def _harder_with_less_data(bar: Bar) -> bool:
    assert bar.result is not None
    return bar.is_floor if bar.result.field == "lower" else bar.is_ceiling and bar.result.field == "upper"


def _easier_with_less_data(bar: Bar) -> bool:
    assert bar.result is not None
    return (
        bar.is_ceiling
        if bar.result.field == "lower"
        else bar.is_floor and bar.result.field in ("upper", *P_FIELDS)
    )


def _absence(sizes: Sizes, owner: NamedRule, kind: str, name: str, bar: Bar, result: Result) -> ReviewFinding:
    is_test = result.field in P_FIELDS
    message = (
        f"`{name}` gets easier to pass with less data: {'a weaker test' if is_test else 'a wider interval'} "
        f"meets `{spell(bar.expr)}` more often. "
        "Finding no significant difference does not show that there is none."
    )
    field, operator, sign = ("upper", "<", 1) if result.field == "lower" else ("lower", ">", -1)
    low, high = RangeScope(sizes, None, ()).range(result.model_copy(update={"field": "value"}))
    margin = "MARGIN" if sign > 0 else "-MARGIN"
    if (low >= -1 and high <= 1) or (bar.constant.style and not is_test):
        level = (0 if is_test else Decimal(bar.constant.value)) + sign * _USUAL_MARGIN
        style = "pp" if is_test else bar.constant.style or "pp"
        margin = spell(Constant(type="number", value=spell_decimal(level), style=style))
    form = f"{quantity(bar)}.{field} {operator} {margin}"
    fix = f"Test non-inferiority instead, against the worst change that you would accept: `{form}`."
    if sizes.plan.analysis.estimates[result.estimate].interval is None:
        fix += f" That needs an `interval` on `{result.estimate}`."
    return owner.finding("absence-of-evidence", kind, name, message, fix)


def _unadjusted_p_bars(expr: Expr) -> list[Bar]:
    return [bar for bar in bars_in(expr) if bar.result and bar.result.field == "p" and bar.is_ceiling]


def _chances(sizes: Sizes, condition: Expr, each_group: bool) -> int:
    """How many tests could each make a condition true alone."""
    either = any(isinstance(node, Apply) and node.function == "or" for node in walk(condition))
    some = each_group or any(
        isinstance(node, Aggregate) and node.function == "any" for node in walk(condition)
    )
    terms = dict.fromkeys(bar.term for bar in _unadjusted_p_bars(condition))
    counts = [
        sizes.series_length(term.estimate) or 2 if some and isinstance(term, Result) else 1 for term in terms
    ]
    return sum(counts) if either else min(counts)


def _no_family(
    sizes: Sizes, readers: dict[str, tuple[str, str]], estimates: list[str], total: int
) -> ReviewFinding:
    members = {name for family in sizes.plan.analysis.families.values() for name in family.members}
    message = (
        f"{listing(readers)} {'gives' if len(readers) == 1 else 'give'} {total:,} unadjusted p-values "
        f"a chance to pass. With no real effect, at least one of {total:,} independent tests at 5% passes "
        f"{1 - 0.95**total:.0%} of the time."
    )
    fix = "Read `.p_adjusted` in place of `.p`."
    if not members.issuperset(estimates):
        fix = f"Add `family tests {{ members = [{', '.join(estimates)}], adjust = holm }}`. {fix}"
    claim, (kind, criterion) = next(iter(readers.items()))
    return ReviewFinding(
        "no-family", (*readers, *estimates), (f"claim {claim}", f"{kind} {criterion}"), message, fix
    )
