"""Copies a shipped example to start from."""

from importlib.resources import files
from pathlib import Path

from specdsl.diagnostics import did_you_mean
from specdsl.errors import InputError


def copy_example(name: str, target: Path) -> tuple[Path, list[Path]]:
    """Gives the spec to run first, and every file written. Nothing is ever overwritten."""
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
    keyless = target / "offline.prereg"
    return keyless if keyless in contents else target / f"{name}.prereg", list(contents)
