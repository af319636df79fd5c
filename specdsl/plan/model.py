"""The plan: everything that a spec locks."""

from typing import Literal

from specdsl.plan.analysis import Estimate, Family, Judge, Missing, Plot, Report, Scenario, Source, Table
from specdsl.plan.base import Frozen
from specdsl.plan.design import Design, FilePin, Study
from specdsl.plan.expressions import Expr
from specdsl.plan.prices import Price
from specdsl.plan.rules import Guard, Probe, Rule


class Analysis(Frozen):
    missing: Missing = Missing()
    columns: dict[str, Expr] = {}  # the lets that are a value of one episode; SQL shows them as columns
    sources: dict[str, Source] = {}
    judges: dict[str, Judge] = {}
    estimates: dict[str, Estimate] = {}
    families: dict[str, Family] = {}
    gates: dict[str, Rule] = {}
    claims: dict[str, Rule] = {}
    tables: dict[str, Table] = {}
    plots: dict[str, Plot] = {}
    report: Report = Report()
    scenarios: dict[str, Scenario] = {}


class Plan(Frozen):
    """Every `dict` in a plan is in order of key, since the hash cannot see any other order."""

    format_version: Literal[1] = 1
    study: Study = Study()
    design: Design
    prices: dict[str, Price] = {}  # by model name, for models with no `price` of their own
    files: dict[str, FilePin] = {}  # by path from the spec's folder, with forward slashes
    probes: dict[str, Probe] = {}
    guards: dict[str, Guard] = {}
    analysis: Analysis = Analysis()
