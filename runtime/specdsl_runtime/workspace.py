"""A spec, its plan file and its run folder, and the rule that keeps the three in step."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from specdsl.compiler.pipeline import Compilation, compile_spec
from specdsl.diagnostics import render
from specdsl.errors import InputError, IntegrityError
from specdsl.plan.canonical import load_plan
from specdsl.plan.diff import Change, differences
from specdsl.plan.model import Plan
from specdsl.report.text import clip, one_line
from specdsl.scratch import sweep, sweep_system
from specdsl_runtime.journal.folder import RunFolder, write_atomically

# A draft has no run, so compiling one should not wait for the runtime's imports.
if TYPE_CHECKING:
    from specdsl_runtime.control.state import RunState

_CHANGES_SHOWN = 50


class SpecError(InputError):
    """A spec that does not compile."""

    def __init__(self, compilation: Compilation, spec: Path) -> None:
        super().__init__("\n\n".join(render(d, compilation.text, str(spec)) for d in compilation.diagnostics))
        self.diagnostics = compilation.diagnostics


@dataclass(frozen=True)
class Workspace:
    spec: Path | None  # None when only a run folder was named
    run: RunFolder

    def __post_init__(self) -> None:
        """Every command on a study clears away what a killed one left."""
        sweep(self.folder)
        self.run.sweep()
        sweep_system()

    @classmethod
    def at(cls, path: Path, run_dir: Path | None = None) -> "Workspace":
        """From a spec's path or a run's folder."""
        if path.name.endswith(".plan.json"):
            spec = path.with_name(path.name.removesuffix(".plan.json") + ".prereg")
            raise InputError(f"{path} is a plan, not a spec.", f"Name the spec that it came from: {spec}")
        if not path.is_dir():
            if not path.exists():
                raise InputError(
                    f"There is no file or folder {path}.", "`specdsl init` writes a spec to start from."
                )
            return cls(path, RunFolder(run_dir or path.with_suffix(".run")))
        if not (path / "journal.jsonl").exists():
            specs = " or ".join(map(str, sorted(path.glob("*.prereg")))) or "a .prereg file"
            raise InputError(f"{path} is a folder, and holds no run.", f"Name a spec: {specs}.")
        return cls(None, RunFolder(path))

    @property
    def spec_path(self) -> Path:
        if self.spec is None:
            raise InputError(
                f"{self.run.path} is a run's folder.", "This command takes the path of the spec."
            )
        return self.spec

    @property
    def folder(self) -> Path:
        """Where the study's own files are, as far as we can tell."""
        return (self.spec or self.run.path).absolute().parent.resolve()

    @property
    def plan_file(self) -> Path:
        return self.spec_path.with_suffix(".plan.json")

    def read_state(self) -> "RunState":
        from specdsl_runtime.run import Run

        return Run.read(self.run, text_optional=True).state

    def written_plan(self) -> Plan | None:
        return load_plan(self.plan_file.read_bytes()) if self.plan_file.exists() else None

    def write_plan(self, compilation: Compilation) -> None:
        data = compilation.hashed.dump()
        if not self.plan_file.exists() or self.plan_file.read_bytes() != data:
            write_atomically(self.plan_file, data)

    def compile(self, previous: Plan | None, *, update_prices: bool = False) -> tuple[Plan, Compilation]:
        compilation = compile_spec(self.spec_path, previous=previous, update_prices=update_prices)
        if compilation.plan is None:
            raise SpecError(compilation, self.spec_path)
        return compilation.plan, compilation

    def compile_locked(self, state: "RunState", *, update_prices: bool = False) -> tuple[Plan, Compilation]:
        """Once a run has started, the spec must still give the plan in force."""
        from specdsl_runtime.execution.pins import changed_files

        hint = f'Undo the edits, or record them: specdsl amend {self.spec_path} --reason "..."'
        again = f"specdsl execute {self.spec_path} --again"
        first = "start" if state.closing else "`abort` this run and start"
        hint += f"\nOr {first} a new run that reuses its replies: {again}"
        try:
            plan, compilation = self.compile(state.plan, update_prices=update_prices)
        except SpecError as error:
            if changed := changed_files(state.plan, self.folder):
                message = f"The run has started, and pinned files have changed or gone: {', '.join(changed)}"
                raise IntegrityError(f"{message}\n\n{error.message}", hint) from None
            raise
        if changes := differences(state.plan, plan, looked=state.looks > 0):
            raise IntegrityError(
                f"The run has started, and the spec no longer gives its plan:\n{listed(changes)}", hint
            )
        return plan, compilation

    def require_started_on(self, state: "RunState", compilation: Compilation) -> None:
        if state.revision.plan_hash != compilation.hashed.plan_hash:
            raise IntegrityError(f"Another process has just started {self.run.path} on another plan.")

    def require_current(self, written: Plan | None, plan: Plan) -> None:
        if written is not None and (changes := differences(written, plan)):
            raise IntegrityError(
                f"{self.plan_file.name} no longer matches its spec:\n{listed(changes)}",
                f"If the spec is as you mean it, run `specdsl compile {self.spec_path}`.",
            )


def listed(changes: Sequence[Change]) -> str:
    def shown(value: object) -> str:
        return "(none)" if value is None else clip(one_line(str(value)), 100)

    lines = [
        f"  {one_line(c.path)}: {shown(c.old)} -> {shown(c.new)}  [{c.kind}]"
        for c in changes[:_CHANGES_SHOWN]
    ]
    more = len(changes) - len(lines)
    return "\n".join(lines + ([f"  and {more:,} more"] if more else []))
