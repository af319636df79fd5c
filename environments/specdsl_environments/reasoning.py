"""Tells a reply's answer from the reasoning that came with it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_TAG = re.compile(r"<(/?)(?:think|thinking|seed:think)>|\[(/?)THINK\]")


def answer_and_reasoning(message: Mapping[str, Any]) -> tuple[str, str | None]:
    """For an assistant's message in the chat format. A refusal is the answer that it gave."""
    content = message.get("content")
    if message.keys() <= {"role", "content"} and isinstance(content, str) and not _TAG.search(content):
        return content, None
    parts = [part for part in content if isinstance(part, Mapping)] if isinstance(content, list) else []
    text = content if isinstance(content, str) else "".join(_texts(parts, "text", "output_text", "refusal"))
    answer, thoughts = _split(text)
    field = next(filter(None, _fields(message, parts)), None)
    thoughts = [thought.strip() for thought in dict.fromkeys([field or "", *thoughts])]
    refusal = message.get("refusal")
    return answer or (refusal if isinstance(refusal, str) else ""), "\n\n".join(
        filter(None, thoughts)
    ) or None


def _fields(message: Mapping[str, Any], parts: list[Mapping[str, Any]]) -> Iterator[str]:
    """Providers often give the same reasoning in several of these."""
    yield from (
        text for name in ("reasoning_content", "reasoning") if isinstance(text := message.get(name), str)
    )
    for blocks in (message.get("thinking_blocks"), message.get("reasoning_details"), parts):
        found = [block for block in blocks if isinstance(block, Mapping)] if isinstance(blocks, list) else []
        yield "\n\n".join(_texts(found, "thinking", "reasoning", "reasoning.text"))


def _texts(parts: list[Mapping[str, Any]], *types: str) -> Iterator[str]:
    for part in parts:
        text = part.get(kind := str(part.get("type"))) or part.get("text")
        if kind in types and isinstance(text, list):  # Mistral nests its thinking
            text = "".join(_texts([each for each in text if isinstance(each, Mapping)], "text"))
        if kind in types and isinstance(text, str):
            yield text


def _split(text: str) -> tuple[str, list[str]]:
    """All before a lone closing tag is reasoning, since the chat template wrote the opening one.

    So is all after an opening tag that starts a line and never closes, since the reply was cut short.
    """
    said: list[str] = []
    thoughts: list[str] = []
    position, opened = 0, None
    for tag in _TAG.finditer(text):
        if text[tag.start() - 1 : tag.start()] == "`" == text[tag.end() : tag.end() + 1]:
            continue  # the reply speaks of the tag
        if tag[1] or tag[2]:
            if opened is None:
                thoughts += [*said, text[position : tag.start()]]
                said = []
            else:
                said.append(text[position : opened.start()])
                thoughts.append(text[opened.end() : tag.start()])
            position, opened = tag.end(), None
        elif opened is None:
            opened = tag
    end = len(text)
    if opened is not None and not text[position : opened.start()].rpartition("\n")[2].strip():
        thoughts.append(text[opened.end() :])
        end = opened.start()
    answer = "".join([*said, text[position:end]])
    return answer.strip() if thoughts else answer, thoughts
