"""Reads a block's items against a pydantic model of what that kind of block takes."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any, Generic, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError
from pydantic_core import ErrorDetails

from specdsl.compiler import values
from specdsl.compiler.constants import fold, fold_setting
from specdsl.compiler.context import Context, heading, label
from specdsl.compiler.pins import Reader
from specdsl.compiler.values import Mismatch, Value
from specdsl.diagnostics import Hint, Problem, closest, did_you_mean
from specdsl.syntax.tree import Block, Item, Name, Named, Node, Setting, Span


class Form(BaseModel):
    """One field for each setting. A field with no default is required; `alias` names a Python keyword."""

    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())


_UNFOLDED = PlainValidator(lambda node: node)
T = TypeVar("T")
F = TypeVar("F", bound=Form)

Raw = Annotated[Node | None, _UNFOLDED]  # the expression as written; write `x: Raw = None`, or `x: Raw`
Words = Annotated[str, BeforeValidator(values.as_text)]  # text, a symbol or a file's text
Flag = Annotated[bool, BeforeValidator(values.as_bool)]
Whole = Annotated[int, BeforeValidator(values.as_whole)]
Count = Annotated[int, Field(ge=1), BeforeValidator(values.as_whole)]
Number = Annotated[Decimal, BeforeValidator(values.as_number)]
Share = Annotated[Decimal, Field(ge=0, le=1), BeforeValidator(values.as_number)]
Money = Annotated[Decimal, Field(ge=0), BeforeValidator(values.as_money)]
Duration = Annotated[Decimal, Field(ge=0), BeforeValidator(values.as_duration)]
Many = Annotated[tuple[T, ...], BeforeValidator(values.as_list)]  # a list, or one value


@dataclass
class Contents:
    """A block's items by form. What it does not take, and what it repeats, has been reported and left out."""

    settings: dict[str, Setting] = field(default_factory=dict)
    overrides: dict[str, Setting] = field(default_factory=dict)  # the dotted settings
    named: list[Named] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)  # the first word of each item that it does not take

    @property
    def unknown(self) -> bool:
        return bool(self.strays)

    def misspells(self, word: str) -> bool:
        """Whether an unknown item was probably meant as this one, whose absence is then no new error."""
        return closest(word, self.strays) is not None


@dataclass
class Read(Generic[F]):
    form: F | None  # None if a required setting is absent or wrong; a wrong optional one has its default
    contents: Contents
    heading: Span
    sound: bool  # whether nothing was reported

    def span(self, setting: str) -> Span:
        """Where a setting's value stands, or else the block's heading."""
        found = self.contents.settings.get(setting)
        return self.heading if found is None else found.value.span


def sort_items(
    context: Context,
    items: Sequence[Item],
    place: str,
    settings: Collection[str] | None,
    *,
    named: Collection[str] = (),
    blocks: Collection[str] = (),
    overrides: bool = False,
    repeatable: Collection[str] = (),
    mostly_overrides: bool = False,
) -> Contents:
    """`place` ends the sentence "... is not a setting of". With `settings` None, any name is taken.

    With `mostly_overrides`, an unknown setting is taken for an override that lacks its owner.
    """
    contents = Contents()
    seen: dict[str, Item] = {}
    for item in items:
        dotted = isinstance(item, Setting) and "." in item.name.name
        if isinstance(item, Setting):
            known = overrides if dotted else settings is None or item.name.name in settings
        else:
            known = item.kind.name in (named if isinstance(item, Named) else blocks)
        if not known:
            context.report(_unknown(item, place, settings or (), named, blocks, mostly_overrides))
            contents.strays.append(_word(item))
        elif (first := seen.setdefault(label(item), item)) is not item and _word(item) not in repeatable:
            line = context.text.count("\n", 0, first.span.start) + 1
            code = "repeated-setting" if isinstance(item, Setting) else "repeated-name"
            hint = f"It is first given on line {line}. Keep one of them."
            context.error(code, f"`{label(item)}` is given twice.", heading(item), hint)
        elif isinstance(item, Setting):
            (contents.overrides if dotted else contents.settings)[item.name.name] = item
        elif isinstance(item, Named):
            contents.named.append(item)
        else:
            contents.blocks.append(item)
    return contents


def read_block(
    context: Context,
    block: Block,
    form: type[F],
    *,
    named: Collection[str] = (),
    blocks: Collection[str] = (),
    overrides: bool = False,
    repeatable: Collection[str] = (),
    read_by: Reader = "design",
) -> Read[F]:
    """Reports every unknown, repeated, absent or mistyped setting. The kinds of inner item are listed."""
    before = len(context.diagnostics)
    fields = {info.alias or name: info for name, info in form.model_fields.items()}
    contents = sort_items(
        context,
        block.items,
        f"`{label(block)}`",
        fields,
        named=named,
        blocks=blocks,
        overrides=overrides,
        repeatable=repeatable,
    )
    given: dict[str, Any] = {}
    for name, setting in contents.settings.items():
        with context.reporting():
            raw = _UNFOLDED in fields[name].metadata
            given[name] = (
                setting.value if raw else _setting(context, setting, fields[name].annotation, read_by)
            )
    for name, info in fields.items():
        if info.is_required() and name not in contents.settings and not contents.misspells(name):
            context.report(missing_setting(block, name))
    filled = _validate(context, form, given, contents.settings)
    sound = len(context.diagnostics) == before and len(given) == len(contents.settings)
    return Read(filled, contents, heading(block), sound and filled is not None)


def _setting(context: Context, setting: Setting, annotation: object, read_by: Reader) -> Value:
    """One of the setting's own words means itself, unless a let of that name holds another of them."""
    node, words = setting.value, _words_of(annotation)
    if not isinstance(node, Name) or node.name not in words:
        return fold_setting(context, setting.name.name, node, read_by)
    with suppress(Problem):
        if isinstance(value := fold(context, node, read_by), str) and value in words:
            return value
    return values.Symbol(node.name)


def _words_of(annotation: object) -> set[str]:
    if isinstance(annotation, str):
        return {annotation}
    return {word for inner in get_args(annotation) for word in _words_of(inner)}


def read_value(
    context: Context, name: str, node: Node, convert: Callable[[Value], T], read_by: Reader = "design"
) -> T:
    """Folds one value and reads it with one of the `values.as_...` functions, or raises a `Problem`."""
    try:
        return convert(fold_setting(context, name, node, read_by))
    except Mismatch as error:
        raise wrong_type(name, error, node.span) from None


def wrong_type(name: str, error: Mismatch, span: Span) -> Problem:
    return Problem("wrong-type", f"`{name}` {error}.", span, error.hint)


def missing_setting(block: Block, name: str, hint: str = "") -> Problem:
    message = f"`{label(block)}` needs `{name}`."
    hint = Hint.to("add", hint or f"Add `{name} = ...` to the block.", f"{name} = ")
    return Problem("missing-setting", message, heading(block), hint)


def unknown_choice(
    name: str, found: Value, choices: Iterable[str], span: Span, synonyms: Iterable[tuple[str, str]] = ()
) -> Problem:
    word = found if isinstance(found, str) else ""
    hint = did_you_mean(word, list(choices))
    if meant := dict(synonyms).get(word.lower()):
        hint = Hint.to("replace", f"Did you mean `{meant}`?", meant, word)
    return Problem("unknown-choice", f"`{name}` cannot be {values.describe(found)}.", span, hint)


def _word(item: Item) -> str:
    return item.name.name if isinstance(item, Setting) else item.kind.name


def _unknown(
    item: Item,
    place: str,
    settings: Collection[str],
    named: Collection[str],
    blocks: Collection[str],
    mostly_overrides: bool,
) -> Problem:
    word = _word(item)
    span = item.name.span if isinstance(item, Setting) else item.kind.span
    forms = {
        **{name: f"{name} {{ ... }}" for name in blocks},
        **{name: f"{name} NAME = ..." for name in named},
        **{name: f"{name} = ..." for name in settings},
    }
    if word in forms:
        return Problem("wrong-form", f"`{word}` is not written this way.", span, f"Write `{forms[word]}`.")
    if isinstance(item, Setting):
        hint = "A dotted override belongs in an `arm`, a `level` or a `stage`."
        owned = f"An override names its owner, as in `environment.{word}` or `ROLE.{word}`."
        hint = hint if "." in word else did_you_mean(word, forms, owned if mostly_overrides else None)
        return Problem("unknown-setting", f"`{word}` is not a setting of {place}.", span, hint)
    return Problem(
        "unknown-item", f"`{word}` is not a kind of item in {place}.", span, did_you_mean(word, forms)
    )


def _validate(
    context: Context, form: type[F], given: Mapping[str, Any], settings: Mapping[str, Setting]
) -> F | None:
    try:
        return form.model_validate(given)
    except ValidationError as error:
        faults = [fault for fault in error.errors() if fault["type"] != "missing"]
    firsts: dict[tuple[object, ...], ErrorDetails] = {}
    for fault in faults:  # of a list's items, the first that is wrong in each way stands for the rest
        firsts.setdefault((*(step for step in fault["loc"] if isinstance(step, str)), fault["type"]), fault)
    for fault in firsts.values():
        name = str(fault["loc"][0])
        context.report(_explain(name, fault, settings[name].value.span))
    wrong = {fault["loc"][0] for fault in faults}
    kept = {name: value for name, value in given.items() if name not in wrong}
    return _validate(context, form, kept, settings) if wrong else None


def _explain(name: str, fault: ErrorDetails, span: Span) -> Problem:
    detail = fault.get("ctx", {})
    if isinstance(detail.get("error"), Mismatch):
        return wrong_type(name, detail["error"], span)
    if fault["type"] == "literal_error":
        return unknown_choice(name, fault["input"], detail["expected"].split("'")[1::2], span)
    for bound, words in {"ge": "at least", "gt": "above", "le": "at most", "lt": "under"}.items():
        if bound in detail:
            hint = "A share is written 95% or 0.95." if bound in ("le", "lt") and detail[bound] == 1 else ""
            return Problem("out-of-range", f"`{name}` must be {words} {detail[bound]}.", span, hint)
    reason = str(detail.get("error") or fault["msg"].replace("Input should", "must"))
    return Problem("wrong-type", f"`{name}` {reason}.", span)
