"""A spec becomes a plan. The passes are listed here, in order."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from specdsl.compiler.blocks.interim import read_interim_blocks, with_interim
from specdsl.compiler.blocks.passes import compile_analysis
from specdsl.compiler.context import Context
from specdsl.compiler.design.outline import read_outline
from specdsl.compiler.design.passes import compile_design
from specdsl.compiler.design.study import read_study
from specdsl.compiler.review.passes import review
from specdsl.compiler.typecheck.catalog import Catalog
from specdsl.compiler.typecheck.declarations import open_catalog
from specdsl.diagnostics import Diagnostic
from specdsl.plan.canonical import PlanFile, plan_file
from specdsl.plan.model import Plan
from specdsl.records.provenance import ReviewWarning
from specdsl.syntax.parser import Parsed, parse
from specdsl.syntax.source import read_spec

# When an item cannot be parsed its names are missing, so only errors that need no other item are trusted.
_SELF_CONTAINED = ("unknown-setting", "repeated-setting", "unit-mismatch", "missing-file", "literal-secret")


@dataclass(frozen=True)
class Compilation:
    plan: Plan | None  # None if there is any error
    diagnostics: tuple[Diagnostic, ...]  # in the order of the text
    text: str
    files: dict[str, bytes]  # what the plan pins, by its path in the plan
    warnings: tuple[ReviewWarning, ...] = ()  # review's, acknowledged or not
    unpinned: tuple[str, ...] = ()  # the files that commands name, and that the plan does not pin

    @cached_property
    def hashed(self) -> PlanFile:
        """Its plan with the hashes, which take a while to work out."""
        assert self.plan is not None
        return plan_file(self.plan)


@dataclass(frozen=True)
class DraftCompilation:
    """With what an editor needs besides. A run keeps only the compilation, since a catalog can be large."""

    compilation: Compilation
    parsed: Parsed
    catalog: Catalog | None  # the tables and estimates of the items that parse, whatever errors the spec has


def compile_spec(path: Path, *, previous: Plan | None = None, update_prices: bool = False) -> Compilation:
    """Prices that `previous` froze are kept until `update_prices`. Raises InputError if there is no spec."""
    text, unreadable = read_spec(path)
    if unreadable is not None:
        return Compilation(None, (unreadable,), text, {})
    return compile_text(text, path.parent, previous=previous, update_prices=update_prices)


def compile_text(
    text: str, folder: Path, *, previous: Plan | None = None, update_prices: bool = False
) -> Compilation:
    """For a spec that need not be saved. Its paths start from `folder`."""
    return compile_draft(text, folder, previous=previous, update_prices=update_prices).compilation


def compile_draft(
    text: str, folder: Path, *, previous: Plan | None = None, update_prices: bool = False
) -> DraftCompilation:
    parsed = parse(text)
    context = Context(text, parsed.items, folder, previous, update_prices)
    plan, catalog, warnings = None, None, list[ReviewWarning]()
    with context.reporting():
        top = read_outline(context)
        study = read_study(context, top)
        designed = compile_design(context, top)
        catalog, judge_blocks = open_catalog(context, designed.design)
        analysis, probes, guards = compile_analysis(context, catalog, judge_blocks)
        interim = read_interim_blocks(context)
        if not context.failed:
            plan = Plan(
                study=study,
                design=designed.design,
                prices=designed.prices,
                files=context.pins.frozen(),
                probes=probes,
                guards=guards,
                analysis=analysis,
            )
            plan = with_interim(context, plan, interim)
        if plan is not None and not context.failed:
            warnings = review(context, plan)
    compilation = _compilation(context, parsed, None if context.failed else plan, warnings)
    return DraftCompilation(compilation, parsed, catalog)


def _compilation(
    context: Context, parsed: Parsed, plan: Plan | None, warnings: list[ReviewWarning]
) -> Compilation:
    found = context.diagnostics
    if parsed.diagnostics:
        plan, found = None, [*parsed.diagnostics, *(d for d in found if d.code in _SELF_CONTAINED)]
    elif plan is not None:
        found = [diagnostic for diagnostic in found if diagnostic.code not in plan.study.acknowledge]
    in_order = tuple(sorted(found, key=lambda diagnostic: diagnostic.span.start))
    files = dict(sorted(context.pins.contents.items()))
    return Compilation(plan, in_order, context.text, files, tuple(warnings), tuple(context.pins.unpinned()))
