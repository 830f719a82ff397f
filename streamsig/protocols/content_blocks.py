"""Read Anthropic's content blocks. Messages requests hold them, and Cursor also puts them in Chat requests."""

import re
from collections.abc import Iterator
from typing import Any, TypeAlias, assert_never, final

from streamsig import conversation as neutral
from streamsig.errors import UnsupportedContentError, excerpt
from streamsig.formats.access import objects, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.provenance.carried import CLAUDE, CLAUDE_REDACTED, UNSIGNED, Carried
from streamsig.requests.fields import ContentShape, Inert, holds_content
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import media_at, typed
from streamsig.requests.review import IdSlot, is_made_up_search

OWN_TYPES = ("thinking", "redacted_thinking", "tool_use", "tool_result", "image", "document")
"""The types of block that are not also a type of part in Chat."""

_CONTENT_TYPES = ("text", "image", "document", "search_result", "tool_reference", "container_upload")
_BLOCKS = list[JSONObject]
# Messages has no block for a generated image, so a client gets it in this form. Models write SVG, but not as an image.
_MARKDOWN_IMAGE = re.compile(r"!\[image\]\(data:(?!image/svg)([\w.+-]+/[\w.+-]+);base64,([A-Za-z0-9+/=]+)\)")


class Block(ContentShape, kw_only=True):
    type: str


@final
class Text(ContentShape, tag="text"):
    text: str


@final
class Thinking(ContentShape, tag="thinking"):
    thinking: str | None = None
    signature: str | None = None


@final
class ToolUse(ContentShape, tag="tool_use"):
    name: str | None = None
    id: str | None = None
    input: JSONObject | None = None
    index: Inert = None


@final
class ToolResult(ContentShape, tag="tool_result"):
    tool_use_id: str
    content: str | _BLOCKS | None = None
    is_error: bool | None = None
    status: str | None = None


UsualBlock: TypeAlias = Text | Thinking | ToolUse | ToolResult
_USUAL: dict[str, type[UsualBlock]] = {
    "text": Text,
    "thinking": Thinking,
    "tool_use": ToolUse,
    "tool_result": ToolResult,
}


class RedactedThinking(Block):
    data: str | None = None


class Compaction(Block):
    content: str | None = None


class Attachment(Block):
    source: JSONObject
    title: str | None = None
    context: str | None = None


class InlineSource(Block):
    data: str
    media_type: str = ""


class UrlSource(Block):
    url: str
    media_type: str = ""


class ContentSource(Block):
    content: str | _BLOCKS


class SearchResult(Block):
    title: str = ""
    source: str = ""
    content: str | _BLOCKS | None = None


class ToolReference(Block):
    tool_name: str


class BlockReader:
    def __init__(self, job: TranslationJob) -> None:
        self._job, self._read = job, job.fields.read
        self.loaded_tools: dict[str, None] = {}  # the tools that the history references or calls, in order

    def parts(self, at: int, index: int, fields: JSONObject, is_assistant: bool) -> list[neutral.Part]:
        kind, place = text_at(fields, "type"), f"messages[{at}].content[{index}]"
        if kind in _USUAL:
            return self.usual_parts(at, [self._read(fields, _USUAL[kind], place)], is_assistant, index)
        if kind == "redacted_thinking":
            value = self._read(fields, RedactedThinking, place).data or ""
            return [neutral.Reasoning(at, "", Carried.parse(value) or Carried(CLAUDE_REDACTED, value))]
        if kind == "compaction" and (summary := self._read(fields, Compaction, place).content):
            return [neutral.Text(summary)]
        if is_made_up_search(fields):
            self._job.drop_made_up_search(place)
            return []
        if is_assistant and kind not in ("", *_CONTENT_TYPES):
            self._job.drop_content(place, kind)
            return []
        return [*self._content(at, place, fields)]

    def usual_parts(self, at: int, blocks: list[UsualBlock], is_assistant: bool, start: int = 0) -> list[neutral.Part]:
        parts: list[neutral.Part] = []
        for index, block in enumerate(blocks, start):
            if type(block) is Text:
                parts += text_parts(at, block.text, is_assistant)
            elif type(block) is ToolUse:
                self.loaded_tools[name := block.name or ""] = None
                parts.append(neutral.Call(at, block.id or "", name, block.input or {}))
            elif type(block) is ToolResult:
                if type(block.content) is str:
                    content: list[neutral.Content] = [neutral.Text(block.content)]
                else:
                    content = self.contents(at, f"messages[{at}].content[{index}].content", block.content)
                if block.status == "running":
                    content.append(neutral.Text("(The call is still running.)"))
                parts.append(neutral.Result(at, block.tool_use_id, content, block.is_error or block.status == "failed"))
            elif type(block) is Thinking:
                value = block.signature
                carried = Carried.parse(value) or Carried(CLAUDE, value) if value else UNSIGNED
                parts.append(neutral.Reasoning(at, block.thinking or "", carried))
            else:
                assert_never(block)
        return parts

    def contents(self, at: int, place: str, blocks: str | list[Any] | None) -> list[neutral.Content]:
        """Read blocks that may hold only text and media."""
        if isinstance(blocks, str):
            return [neutral.Text(blocks)]
        numbered = enumerate(blocks or ())
        return [part for index, block in numbered for part in self._content(at, f"{place}[{index}]", block)]

    def _content(self, at: int, place: str, fields: JSONObject) -> list[neutral.Content]:
        match kind := fields.get("type"):
            case "text":
                return [neutral.Text(self._read(fields, Text, place).text)]
            case "image" | "document":
                block = self._read(fields, Attachment, place)
                labels = [neutral.Text(label) for label in (block.title, block.context) if label]
                usual_type = "image/jpeg" if kind == "image" else "application/pdf"
                return [*labels, *self._source(at, f"{place}.source", block.source, usual_type)]
            case "search_result":
                found = self._read(fields, SearchResult, place)
                heading = neutral.Text(f"{found.title} ({found.source})")
                return [heading, *self.contents(at, f"{place}.content", found.content)]
            case "tool_reference":
                name = self._read(fields, ToolReference, place).tool_name
                self.loaded_tools[name] = None
                return [neutral.Text(f"The tool {name} is now available.")]
            case "container_upload":
                return [neutral.Media(at, "", missing_at=f"{place}.file_id")]
        name = excerpt(typed(kind, str, f"{place}.type"))
        raise UnsupportedContentError(f"{place}.type", f"{name} cannot be given to another upstream in this place")

    def _source(self, at: int, place: str, fields: JSONObject, usual_type: str) -> list[neutral.Content]:
        match fields.get("type"):
            case "base64" if fields.get("data"):
                inline = self._read(fields, InlineSource, place)
                return [neutral.Media(at, inline.media_type or usual_type, inline.data)]
            case "url" if fields.get("url"):
                link = self._read(fields, UrlSource, place)
                return [media_at(at, link.url, link.media_type or usual_type)]
            case "text":
                return [neutral.Text(self._read(fields, InlineSource, place).data)]
            case "content":
                return self.contents(at, f"{place}.content", self._read(fields, ContentSource, place).content)
            case "file":
                return [neutral.Media(at, usual_type, missing_at=f"{place}.file_id")]
        if holds_content(fields):
            raise UnsupportedContentError(place, "is a kind of source that cannot be given to another upstream")
        return [neutral.Media(at, usual_type, missing_at=place)]


def id_slots(message: JSONObject, path: str) -> Iterator[IdSlot]:
    """Yield each place where a message's blocks name a call."""
    for index, block in objects(message, "content"):
        if (kind := block.get("type")) == "tool_use":
            yield IdSlot(f"{path}.content[{index}]", block, "id", is_call=True)
        elif kind == "tool_result":
            yield IdSlot(f"{path}.content[{index}]", block, "tool_use_id", is_call=False)


def text_parts(at: int, text: str, is_assistant: bool) -> list[neutral.Part]:
    """Return a message's text. In the assistant's, each image that was sent as Markdown is an image again."""
    return list(_around_images(at, text)) if is_assistant and "![image](" in text else [neutral.Text(text)]


def _around_images(at: int, text: str) -> Iterator[neutral.Part]:
    start = 0
    for image in _MARKDOWN_IMAGE.finditer(text):
        if start < image.start():
            yield neutral.Text(text[start : image.start()])
        yield neutral.Media(at, image[1], image[2])
        start = image.end()
    if start < len(text):
        yield neutral.Text(text[start:])
