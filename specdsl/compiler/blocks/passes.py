"""The passes that turn a spec's analysis and rules into the plan's typed trees, in order."""

from dataclasses import replace

from specdsl.compiler.blocks.estimates import compile_estimates
from specdsl.compiler.blocks.exhibits import compile_plots, compile_report, compile_tables
from specdsl.compiler.blocks.guards import compile_guards, compile_probes
from specdsl.compiler.blocks.judges import JudgeForm, compile_judges
from specdsl.compiler.blocks.lets import check_unused_lets, episode_columns
from specdsl.compiler.blocks.missing import compile_missing
from specdsl.compiler.blocks.rules import compile_rules
from specdsl.compiler.blocks.scenarios import compile_scenarios
from specdsl.compiler.blocks.sources import read_sources
from specdsl.compiler.context import Context
from specdsl.compiler.forms import Read
from specdsl.compiler.typecheck.catalog import Catalog
from specdsl.plan.model import Analysis
from specdsl.plan.rules import Guard, Probe


def compile_analysis(
    context: Context, catalog: Catalog, judge_blocks: dict[str, Read[JudgeForm]]
) -> tuple[Analysis, dict[str, Probe], dict[str, Guard]]:
    """Faults go to `context`, and what has one is left out of the result."""
    judges = compile_judges(catalog, judge_blocks)
    missing = compile_missing(catalog)
    read_sources(catalog)
    families = compile_estimates(catalog)
    gates = compile_rules(catalog, "gate", missing.min_counted)
    claims = compile_rules(catalog, "claim", missing.min_counted)
    probes = compile_probes(catalog)
    guards = compile_guards(catalog, claims, judges)
    tables = compile_tables(catalog)
    plots = compile_plots(catalog)
    estimates = {name: found.estimate for name, found in sorted(catalog.names.estimates.items()) if found}
    report = compile_report(catalog, Analysis(estimates=estimates, tables=tables, plots=plots))
    scenarios = compile_scenarios(catalog)
    check_unused_lets(catalog)
    analysis = Analysis(
        missing=missing,
        columns={} if context.failed else episode_columns(_without_unread_columns(catalog)),
        sources={name: table.source for name, table in sorted(catalog.sources.items()) if table},
        judges=judges,
        estimates=estimates,
        families=families,
        gates=gates,
        claims=claims,
        tables=tables,
        plots=plots,
        report=report,
        scenarios=scenarios,
    )
    return analysis, probes, guards


def _without_unread_columns(catalog: Catalog) -> Catalog:
    """A let that names a later column in some other sense, such as a source's, must not join the plan."""
    return replace(catalog, hidden=catalog.later("episodes").keys() - catalog.names.later_read)
