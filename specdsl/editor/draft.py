"""A spec as it stands in the editor, and what the compiler can tell of it so far."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from specdsl.compiler.pipeline import DraftCompilation, compile_draft
from specdsl.compiler.typecheck.catalog import Catalog
from specdsl.diagnostics import Diagnostic
from specdsl.editor.cursor import Cursor, Definition, cursor_at, definitions_in, tokens_of
from specdsl.errors import SpecdslError
from specdsl.plan.analysis import Selection
from specdsl.plan.canonical import load_plan
from specdsl.plan.model import Plan
from specdsl.syntax.parser import Parsed


class Draft:
    def __init__(self, text: str, path: Path) -> None:
        self.text = text.replace("\r\n", "\n").replace("\r", "\n")
        self.path = path
        self.tokens = tokens_of(self.text)

    def cursor(self, offset: int) -> Cursor:
        return cursor_at(self.text, self.tokens, offset)

    @cached_property
    def _compiled(self) -> DraftCompilation:
        return compile_draft(self.text, self.path.parent, previous=self._written_plan())

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self._compiled.compilation.diagnostics

    @property
    def parsed(self) -> Parsed:
        return self._compiled.parsed

    @property
    def catalog(self) -> Catalog | None:
        return self._compiled.catalog

    @cached_property
    def definitions(self) -> list[Definition]:
        return definitions_in(self.tokens)

    def named(self, *kinds: str) -> list[str]:
        return [each.name for each in self.definitions if each.kind in kinds]

    @cached_property
    def columns(self) -> dict[str, str]:
        """Each column that some block could read, with its type and its table in words."""
        found: dict[str, str] = {}
        for table, types in self._tables():
            for name, type in types.items():
                found.setdefault(name, f"A {type} column of {table}.")
        return found

    @property
    def task_fields(self) -> list[str]:
        return list(self.catalog.keys(self.catalog.all_stages).task_fields) if self.catalog else []

    def _tables(self) -> Iterator[tuple[str, dict[str, str]]]:
        if (catalog := self.catalog) is None:
            return
        stages = catalog.all_stages
        schemas = [
            catalog.episodes(stages),
            catalog.schema(Selection(table="calls", stages=stages)),
            catalog.schema(Selection(table="steps", stages=stages)),
            *(table.schema for table in catalog.sources.values() if table),
        ]
        for schema in schemas:
            yield schema.description, {**schema.later, **{name: f.type for name, f in schema.fields.items()}}

    def _written_plan(self) -> Plan | None:
        """Its frozen prices hold for the spec, as they do in `compile`."""
        with suppress(OSError, SpecdslError):
            return load_plan(self.path.with_suffix(".plan.json").read_bytes())
        return None
