"""Fills a claim's `say`, with each estimate printed in its own format."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from jinja2 import StrictUndefined, Template, UndefinedError

from specdsl.analysis.results import Decision, EstimateResult, Figures, GroupKey, Results
from specdsl.plan.model import Plan
from specdsl.plan.stopping_conditions import P_FIELDS
from specdsl.report import formatting
from specdsl.report.sandbox import environment
from specdsl.report.scales import VALUE_FIELDS, Scale, estimate_scales

_FIELDS = (*VALUE_FIELDS, *P_FIELDS, "n")


@dataclass(frozen=True)
class Wording:
    text: str = ""
    fault: str = ""  # why the template could not be filled
    unknown_name: bool = False  # whether the fault is a name or field that no data could supply


class _UnknownName(UndefinedError):
    pass


class _Undefined(StrictUndefined):
    """Tells a wrong name from a group that this data happens to lack."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        by_name = not self._undefined_hint and isinstance(self._undefined_name, str)
        if by_name and self._undefined_exception is UndefinedError:
            self._undefined_exception = _UnknownName


class Shown(float):
    """A number to compute with, which prints in its estimate's format."""

    _text: str

    def __new__(cls, value: float, text: str) -> Self:
        shown = super().__new__(cls, value)
        shown._text = text
        return shown

    def __str__(self) -> str:
        return self._text


class _Missing:
    def __str__(self) -> str:
        return formatting.UNDEFINED

    def __bool__(self) -> bool:
        return False


class _Fields(dict[Any, Any]):
    """An estimate's fields by name, and a grouped one's groups by key."""

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(tuple(key) if isinstance(key, list) else key)

    def __str__(self) -> str:
        return str(self["value"])


class SayWriter:
    def __init__(self, plan: Plan, results: Results) -> None:
        scales = estimate_scales(plan)
        self._results = results.estimates
        stages = plan.design.stages
        levels = [level for stage in stages for factor in stage.factors.values() for level in factor.levels]
        names = [*(arm.name for arm in plan.design.arms), *(stage.name for stage in stages), *levels]
        self._symbols = {name: name for name in names if isinstance(name, str)}
        self.estimates = {name: _estimate(found, scales[name]) for name, found in results.estimates.items()}

    def say(self, by: tuple[str, ...], decision: Decision) -> Wording:
        if not decision.say:
            return Wording()
        try:
            return Wording(_template(decision.say).render(self._context(by, decision.key)).strip())
        except _UnknownName as fault:
            return Wording(fault=f"UndefinedError: {fault}", unknown_name=True)
        except Exception as fault:  # a template can raise anything, and the outcome stands without it
            return Wording(fault=f"{type(fault).__name__}: {fault}")

    def _context(self, by: tuple[str, ...], key: GroupKey) -> Mapping[str, Any]:
        """In a grouped claim, an estimate grouped by the claim's keys stands for that group."""
        keys = dict(zip(by, key, strict=True))
        context: dict[str, Any] = self._symbols | {
            name: formatting.key(value) for name, value in keys.items()
        }
        for name, fields in self.estimates.items():
            own = self._results[name].by
            narrowed = own and set(own) <= set(by)
            context[name] = fields.get(tuple(keys[part] for part in own), fields) if narrowed else fields
        return context


@lru_cache(maxsize=64)
def _template(source: str) -> Template:
    return environment(html=False).overlay(undefined=_Undefined).from_string(source)


def _estimate(result: EstimateResult, scale: Scale) -> _Fields:
    if not result.by:
        return _fields(result.groups[0], scale)
    groups = {figures.key: _fields(figures, scale) for figures in result.groups}
    grouped = _Fields(groups)
    if len(result.by) == 1:
        grouped |= {key[0]: fields for key, fields in groups.items()}
    for field in _FIELDS:
        listed = (f"{fields[field]} ({formatting.group(result.by, key)})" for key, fields in groups.items())
        grouped.setdefault(field, "; ".join(listed))
    return grouped


def _fields(figures: Figures, scale: Scale) -> _Fields:
    values = {field: getattr(figures, field) for field in _FIELDS}
    return _Fields(
        (field, _Missing() if value is None else Shown(value, scale.show(value, field)))
        for field, value in values.items()
    )
