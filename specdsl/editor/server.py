"""The language server: it turns the protocol's messages and positions into questions about a draft."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

from lsprotocol import types as lsp
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path
from pygls.workspace import PositionCodec

from specdsl.diagnostics import Diagnostic
from specdsl.editor import lookup
from specdsl.editor.completion import SuggestionKind, suggestions
from specdsl.editor.cursor import Cursor
from specdsl.editor.draft import Draft
from specdsl.editor.fixes import fixes_for
from specdsl.errors import InputError
from specdsl.syntax.formatter import format_spec
from specdsl.syntax.tree import Span

T = TypeVar("T")

_SEVERITIES = {"error": lsp.DiagnosticSeverity.Error, "warning": lsp.DiagnosticSeverity.Warning}
_KINDS: dict[SuggestionKind, lsp.CompletionItemKind] = {
    "keyword": lsp.CompletionItemKind.Keyword,
    "setting": lsp.CompletionItemKind.Property,
    "function": lsp.CompletionItemKind.Function,
    "column": lsp.CompletionItemKind.Field,
    "name": lsp.CompletionItemKind.Variable,
    "choice": lsp.CompletionItemKind.EnumMember,
}


class OpenSpec:
    """One version of an open file. The editor counts columns in the units that it agreed on."""

    def __init__(self, uri: str, text: str, version: int, codec: PositionCodec) -> None:
        self.uri, self.version, self._codec = uri, version, codec
        # An unsaved buffer has no path, so its files are looked for where the editor started us.
        self.draft = Draft(text, Path(to_fs_path(uri) or "untitled.prereg").absolute())
        self.line_end = "\r\n" if "\r\n" in text else "\n"
        self._lines = self.draft.text.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines[:-1])]

    def offset(self, position: lsp.Position) -> int:
        if position.line >= len(self._lines):
            return len(self.draft.text)
        widths = accumulate(map(self._codec.client_num_units, self._lines[position.line]))
        return self._starts[position.line] + bisect_right(list(widths), position.character)

    def cursor(self, position: lsp.Position) -> Cursor:
        return self.draft.cursor(self.offset(position))

    def range(self, span: Span) -> lsp.Range:
        return lsp.Range(self._position(span.start), self._position(span.end))

    def edit(self, span: Span, text: str) -> lsp.TextEdit:
        return lsp.TextEdit(self.range(span), text.replace("\n", self.line_end))

    def diagnostic(self, found: Diagnostic) -> lsp.Diagnostic:
        message = f"{found.message}\n{found.hint}".strip()
        severity = _SEVERITIES[found.severity]
        return lsp.Diagnostic(self.range(found.span), message, severity, code=found.code, source="specdsl")

    def _position(self, offset: int) -> lsp.Position:
        line = bisect_right(self._starts, offset) - 1
        return lsp.Position(
            line, self._codec.client_num_units(self._lines[line][: offset - self._starts[line]])
        )


class SpecServer(LanguageServer):
    def __init__(self) -> None:
        super().__init__("specdsl", version("specdsl"), lsp.TextDocumentSyncKind.Full)
        self.specs: dict[str, OpenSpec] = {}
        # One thread compiles, so that the loop keeps reading what is typed meanwhile.
        self._compiler = ThreadPoolExecutor(1)

    async def compute(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._compiler.submit(work))

    def spec(self, uri: str) -> OpenSpec:
        """The file's newest version."""
        document = self.workspace.get_text_document(uri)
        known = self.specs.get(uri)
        if known is None or known.version != (document.version or 0):
            known = OpenSpec(uri, document.source, document.version or 0, self.workspace.position_codec)
            self.specs[uri] = known
        return known

    async def check(self, uri: str) -> None:
        """Compiles afresh, since a pinned file may have changed. A version already typed over is skipped."""
        self.specs.pop(uri, None)
        spec = self.spec(uri)
        found = await self.compute(lambda: spec.draft.diagnostics if self.specs.get(uri) is spec else ())
        if self.specs.get(uri) is spec:
            shown = [spec.diagnostic(each) for each in found]
            self.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, shown, spec.version))


server = SpecServer()


@server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)
async def opened(params: lsp.DidOpenTextDocumentParams) -> None:
    await server.check(params.text_document.uri)


@server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)
async def changed(params: lsp.DidChangeTextDocumentParams) -> None:
    await server.check(params.text_document.uri)


@server.feature(lsp.TEXT_DOCUMENT_DID_SAVE)
async def saved(params: lsp.DidSaveTextDocumentParams) -> None:
    await server.check(params.text_document.uri)


@server.feature(lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES)
async def files_changed(params: lsp.DidChangeWatchedFilesParams) -> None:
    await asyncio.gather(*map(server.check, list(server.specs)))


@server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)
async def closed(params: lsp.DidCloseTextDocumentParams) -> None:
    server.specs.pop(params.text_document.uri, None)
    server.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(params.text_document.uri, []))


@server.feature(lsp.TEXT_DOCUMENT_COMPLETION, lsp.CompletionOptions(trigger_characters=[".", '"']))
async def complete(params: lsp.CompletionParams) -> lsp.CompletionList:
    spec = server.spec(params.text_document.uri)
    cursor = spec.cursor(params.position)
    typed = Span(cursor.word.start, spec.offset(params.position))
    items = [
        lsp.CompletionItem(
            each.label,
            kind=_KINDS[each.kind],
            detail=each.detail or None,
            documentation=_markdown(each.description) if each.description else None,
            sort_text=f"{place:05}",
            text_edit=spec.edit(typed, each.label),
        )
        for place, each in enumerate(await server.compute(lambda: suggestions(spec.draft, cursor)))
    ]
    return lsp.CompletionList(is_incomplete=False, items=items)


@server.feature(lsp.TEXT_DOCUMENT_HOVER)
async def hover(params: lsp.HoverParams) -> lsp.Hover | None:
    spec = server.spec(params.text_document.uri)
    cursor = spec.cursor(params.position)
    text = await server.compute(lambda: lookup.hover_text(spec.draft, cursor))
    return lsp.Hover(_markdown(text), spec.range(cursor.word)) if text else None


@server.feature(lsp.TEXT_DOCUMENT_DEFINITION)
def definition(params: lsp.DefinitionParams) -> lsp.Location | None:
    spec = server.spec(params.text_document.uri)
    cursor = spec.cursor(params.position)
    if path := lookup.named_file(spec.draft, cursor):
        return lsp.Location(path.as_uri(), spec.range(Span(0, 0)))
    found = lookup.definition(spec.draft, cursor)
    return lsp.Location(spec.uri, spec.range(found.span)) if found else None


@server.feature(lsp.TEXT_DOCUMENT_CODE_ACTION, lsp.CodeActionOptions([lsp.CodeActionKind.QuickFix]))
async def quick_fixes(params: lsp.CodeActionParams) -> list[lsp.CodeAction]:
    spec = server.spec(params.text_document.uri)
    actions = []
    for found in await server.compute(lambda: spec.draft.diagnostics):
        shown = spec.diagnostic(found)
        near = (
            shown.range.start.line <= params.range.end.line
            and params.range.start.line <= shown.range.end.line
        )
        for fix in fixes_for(spec.draft, found) if near else []:
            edit = lsp.WorkspaceEdit({spec.uri: [spec.edit(fix.span, fix.text)]})
            actions.append(lsp.CodeAction(fix.title, lsp.CodeActionKind.QuickFix, [shown], edit=edit))
    return actions


@server.feature(lsp.TEXT_DOCUMENT_FORMATTING)
def format_document(params: lsp.DocumentFormattingParams) -> list[lsp.TextEdit]:
    spec = server.spec(params.text_document.uri)
    text = spec.draft.text
    try:
        formatted = format_spec(text)
    except InputError:  # its syntax errors are on show already
        return []
    return [] if formatted == text else [spec.edit(Span(0, len(text)), formatted)]


def _markdown(text: str) -> lsp.MarkupContent:
    return lsp.MarkupContent(lsp.MarkupKind.Markdown, text)
