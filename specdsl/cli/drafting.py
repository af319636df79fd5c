"""The commands for a spec that is still being written: init, compile, fmt and show."""

import os
from pathlib import Path
from typing import Annotated

import typer

from specdsl.cli.common import AsJson, RunDir, Spec, SpecOrRun, echo, handle_errors, print_json
from specdsl.errors import InputError, MissingExtra


def init(
    example: Annotated[str, typer.Argument(help="The example to copy.")] = "quickstart",
    folder: Annotated[Path | None, typer.Option("--dir", help="Where to put it; by default, here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Copy an example study to start from."""
    with handle_errors(as_json):
        spec, files = _copy_example(example, folder or Path())
    if as_json:
        print_json({"spec": str(spec), "files": [str(file) for file in files]})
    else:
        echo(f"Wrote {', '.join(map(str, files))}.\nNext: specdsl execute {spec}")


def _copy_example(name: str, target: Path) -> tuple[Path, list[Path]]:
    """Gives the spec to run first, and every file written. Nothing is ever overwritten."""
    from importlib.resources import files

    from specdsl.diagnostics import did_you_mean

    examples = {
        f.name: f for f in files("specdsl.specs").iterdir() if f.is_dir() and not f.name.startswith("_")
    }
    if name not in examples:
        raise InputError(f"There is no example `{name}`.", did_you_mean(name, examples))
    contents = {
        target / file.name: file.read_bytes()
        for file in sorted(examples[name].iterdir(), key=lambda file: file.name)
        if file.is_file() and not file.name.endswith((".plan.json", ".drill.json"))
    }
    if taken := [str(path) for path, data in contents.items() if path.exists() and path.read_bytes() != data]:
        raise InputError(f"{', '.join(taken)} would be overwritten.", "Choose another folder with --dir.")
    target.mkdir(parents=True, exist_ok=True)
    for path, data in contents.items():
        path.write_bytes(data)
    written = [*contents, *_ignore_run_folders(target / ".gitignore")]
    offline = target / "offline.prereg"
    return offline if offline in contents else target / f"{name}.prereg", written


def _ignore_run_folders(path: Path) -> list[Path]:
    """Adds to the file what it lacks, since `git stash -u` and `git clean` take whatever is not ignored."""
    before = path.read_bytes() if path.exists() else b""
    lines = {line.strip() for line in before.splitlines()}
    lacking = [line for line in (b"*.run/", b"*.run.rescued.jsonl", b"*.drills/") if line not in lines]
    if not lacking:
        return []
    with path.open("ab") as file:
        file.write(b"\n" if before else b"")
        file.write(b"# specdsl's runs, which git must never move while they are live\n")
        file.writelines(line + b"\n" for line in lacking)
    return [path]


def compile_(
    spec: Spec,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; exit 3 if the plan file is stale.")
    ] = False,
    update_prices: Annotated[
        bool, typer.Option("--update-prices", help="Freeze today's list prices.")
    ] = False,
    run_dir: RunDir = None,
    as_json: AsJson = False,
) -> None:
    """Check a spec and write its plan. Prints the hash, size, cost and what differs between arms."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # starting numpy's threads is a tenth of a compile
    from specdsl.cli.plans import compile_workspace, describe_plan, print_warnings
    from specdsl.compiler.summary import summarise
    from specdsl_runtime.workspace import Workspace

    with handle_errors(as_json):
        workspace = Workspace.at(spec, run_dir)
        plan, compilation = compile_workspace(workspace, check=check, update_prices=update_prices)
        print_warnings(compilation, spec)
        summary = summarise(plan)
    hashes = {"plan_hash": compilation.hashed.plan_hash, "design_hash": compilation.hashed.design_hash}
    if as_json:
        diagnostics = [found.as_json() for found in compilation.diagnostics]
        print_json({**hashes, "episodes": summary.episodes, "diagnostics": diagnostics})
    else:
        echo(describe_plan(plan, summary, hashes, None if check else workspace.plan_file))


def fmt(
    spec: Spec,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; exit 2 if the layout would change.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Lay a spec out, keeping its comments. The hash stays as it is."""
    from specdsl.cli.plans import reformat

    with handle_errors(as_json):
        changed = reformat(spec, write=not check)
        if check and changed:
            raise InputError(f"{spec} is not laid out as `specdsl fmt` would.", f"Run `specdsl fmt {spec}`.")
    if as_json:
        print_json({"spec": str(spec), "changed": changed})
    else:
        echo(f"{'Laid out' if changed else 'Already laid out:'} {spec}")


def show(path: SpecOrRun, run_dir: RunDir = None, as_json: AsJson = False) -> None:
    """Print the plan as a pre-registration in Markdown: the registered plan, once a run has started."""
    from specdsl.cli.plans import plan_to_show
    from specdsl.plan.canonical import plan_hash
    from specdsl.report.preregistration import render_preregistration
    from specdsl_runtime.workspace import Workspace

    with handle_errors(as_json):
        plan, amendments = plan_to_show(Workspace.at(path, run_dir))
        text = render_preregistration(plan, amendments)
    if as_json:
        print_json({"plan_hash": plan_hash(plan), "text": text})
    else:
        echo(text.rstrip())


def lsp(
    stdio: Annotated[bool, typer.Option("--stdio", hidden=True)] = True,  # editors' clients pass it
) -> None:
    """Serve an editor over standard input and output, with the Language Server Protocol."""
    from importlib.util import find_spec

    with handle_errors(False):
        if find_spec("pygls") is None:
            raise MissingExtra("The language server", "lsp")
    from specdsl.editor.server import server

    server.start_io()
