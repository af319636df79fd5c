"""Loads and calls the Python that a spec names."""

import asyncio
import importlib
import importlib.util
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import combinations
from pathlib import Path
from types import ModuleType
from typing import Any

from specdsl.errors import InputError, MissingExtra

_LOADED: dict[tuple[Path, str], Callable[..., Any]] = {}
_ROOTS: list[str] = []  # the folders that `load_entry` has put on the path
_STEMS: set[str] = set()  # of the files and folders ever seen in those, since one may have gone again
_PREFIX = "_study_"  # for an entry file whose own name is taken, such as `random.py`


@contextmanager
def own_modules(
    kept: dict[str, ModuleType] | None = None, names: Collection[str] | None = None
) -> Iterator[None]:
    """A scope for one study's modules, so that another's `helper.py` is never taken for its own.

    What it imports is forgotten at the end, or put into `kept` for the next time. Giving the only `names`
    that it could import spares a search of every module.
    """
    outer = _take_local_modules(names)
    path, roots, loaded, bytecode = list(sys.path), list(_ROOTS), dict(_LOADED), sys.dont_write_bytecode
    sys.path[:] = [entry for entry in path if entry not in roots]
    sys.modules.update(kept or {})
    _ROOTS.clear()
    _LOADED.clear()
    # Cached bytecode is matched by time and size, so it could be other code than what was pinned.
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        inner = _take_local_modules(names)
        if kept is not None:
            kept.update(inner)
        sys.modules.update(outer)
        sys.path[:], _ROOTS[:], sys.dont_write_bytecode = path, roots, bytecode
        _LOADED.clear()
        _LOADED.update(loaded)


def _take_local_modules(names: Collection[str] | None) -> dict[str, ModuleType]:
    candidates = list(_possibly_local() if names is None else names) if _ROOTS else []
    return {name: sys.modules.pop(name) for name in candidates if _is_local(name, sys.modules.get(name))}


def _possibly_local() -> Collection[str]:
    """Thousands of modules may be loaded, and only a study with a package needs them all searched."""
    _note_names_in(_ROOTS)
    loaded = [name for stem in _STEMS for name in (stem, _PREFIX + stem) if name in sys.modules]
    return sys.modules if any(hasattr(sys.modules[name], "__path__") for name in loaded) else loaded


def _note_names_in(roots: Iterable[str]) -> None:
    for root in roots:
        with suppress(OSError):
            _STEMS.update(entry.stem for entry in Path(root).iterdir() if entry.suffix in ("", ".py"))


def _is_local(name: str, module: ModuleType | None) -> bool:
    spec = vars(module).get("__spec__") if isinstance(module, ModuleType) else None
    if spec is None or name.startswith("specdsl"):
        return False
    stems = [f"{root}/{name.removeprefix(_PREFIX).replace('.', '/')}" for root in _ROOTS]
    return any(
        spec.origin == f"{stem}.py" or stem in (spec.submodule_search_locations or ()) for stem in stems
    )


class StoredCode:
    """A copy of pinned code, which runs with its own modules whatever the study's folder holds now."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._modules: dict[str, ModuleType] = {}
        files = [path.relative_to(folder).with_suffix("").parts for path in folder.rglob("*.py")]
        self._names = {
            prefix + ".".join(parts[start:end])
            for parts in files
            for start, end in combinations(range(len(parts) + 1), 2)
            for prefix in ("", _PREFIX)
        }

    def load(self, entry: str) -> Callable[..., Any]:
        with own_modules(self._modules):
            function, roots = load_entry(entry, self._folder), list(_ROOTS)

        def call(*arguments: Any, **named: Any) -> Any:
            with own_modules(self._modules, self._names | self._modules.keys()):
                _add_roots(roots)
                return function(*arguments, **named)

        return call


def _add_roots(roots: Iterable[str]) -> None:
    for root in roots:
        if root not in _ROOTS:
            _ROOTS.append(root)
            sys.path.insert(0, root)


def load_entry(entry: str, folder: Path) -> Callable[..., Any]:
    """The function that "file.py:name" or "package.module:name" names."""
    if (folder, entry) not in _LOADED:
        where, _, name = entry.rpartition(":")
        try:
            module = _load_file(folder, where) if where.endswith(".py") else importlib.import_module(where)
        except MissingExtra:
            raise
        except (Exception, SystemExit) as crash:
            raise InputError(f"{where} could not be loaded: {describe_crash(crash)}") from None
        if not callable(function := getattr(module, name, None)):
            raise InputError(
                f"{where} has no function named {name}.", f"Define `{name}` there, or name another."
            )
        _LOADED[folder, entry] = function
    return _LOADED[folder, entry]


def _load_file(folder: Path, relative: str) -> ModuleType:
    path = (folder / relative).resolve()
    _add_roots(map(str, (folder.resolve(), path.parent)))
    _note_names_in(_ROOTS)
    importlib.invalidate_caches()
    for name in (path.stem, _PREFIX + path.stem):
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
    name = _PREFIX + path.stem if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


async def call_user(function: Callable[..., Any], *arguments: Any) -> Any:
    """Await an async function. A plain one gets a thread, which never holds up the process's exit."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            # A future would take these two as its own cancellation or end.
            stray = isinstance(error, StopIteration | SystemExit)
            future.set_exception(RuntimeError(describe_crash(error)) if stray else error)

    threading.Thread(target=work, daemon=True).start()
    result = await asyncio.wrap_future(future)
    return await result if inspect.isawaitable(result) else result


def describe_crash(crash: BaseException) -> str:
    """The error, and the last line of the user's own code that it passed."""
    frames = traceback.extract_tb(crash.__traceback__)
    own = [frame for frame in frames if str(Path(frame.filename).parent) in _ROOTS] or frames
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(crash).__name__}: {str(crash)[:2000]}{'' if isinstance(crash, SyntaxError) else place}"
