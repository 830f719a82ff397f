"""Read Anthropic's content blocks. Messages requests hold them, and Cursor also puts them in Chat requests."""

import re
from collections.abc import Iterator
from typing import Any

from streamsig import conversation as neutral
from streamsig.errors import RequestError, excerpt
from streamsig.formats.jsonio import JSONObject
from streamsig.provenance.carried import CLAUDE, CLAUDE_REDACTED, UNSIGNED, Carried
from streamsig.requests.fields import ContentShape, Inert, kind_of
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import media_at, not_portable, typed
from streamsig.requests.review import IdSlot, is_made_up_search, objects

OWN_TYPES = ("thinking", "redacted_thinking", "tool_use", "tool_result", "image", "document")
"""The types of block that are not also a type of part in Chat."""

_CONTENT_TYPES = ("text", "image", "document", "search_result", "tool_reference", "container_upload")
_BLOCKS = list[JSONObject]
# Messages has no block for a generated image, so a client gets it in this form. Models write SVG, but not as an image.
_MARKDOWN_IMAGE = re.compile(r"!\[image\]\(data:(?!image/svg)([\w.+-]+/[\w.+-]+);base64,([A-Za-z0-9+/=]+)\)")


class Block(ContentShape, kw_only=True):
    type: str


class Text(Block):
    text: str


class Thinking(Block):
    thinking: str | None = None
    signature: str | None = None


class RedactedThinking(Block):
    data: str | None = None


class ToolUse(Block):
    name: str
    id: str | None = None
    input: JSONObject | None = None
    index: Inert = None


class ToolResult(Block):
    tool_use_id: str
    content: str | _BLOCKS | None = None
    is_error: bool | None = None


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

    def parts(self, at: int, place: str, fields: JSONObject, is_assistant: bool) -> list[neutral.Part]:
        kind = fields.get("type")
        if kind == "text":
            return text_parts(at, self._read(fields, Text, place).text, is_assistant)
        if kind == "tool_use":
            use = self._read(fields, ToolUse, place)
            if not use.name:
                raise RequestError(f"{place}.name", "is required")
            self.loaded_tools[use.name] = None
            return [neutral.Call(at, use.id or "", use.name, use.input or {})]
        if kind == "tool_result":
            result = self._read(fields, ToolResult, place)
            content = self.contents(at, f"{place}.content", result.content)
            return [neutral.Result(at, result.tool_use_id, content, bool(result.is_error))]
        if kind == "thinking":
            thinking = self._read(fields, Thinking, place)
            value = thinking.signature
            carried = Carried.parse(value) or Carried(CLAUDE, value) if value else UNSIGNED
            return [neutral.Reasoning(at, thinking.thinking or "", carried)]
        if kind == "redacted_thinking":
            value = self._read(fields, RedactedThinking, place).data or ""
            return [neutral.Reasoning(at, "", Carried.parse(value) or Carried(CLAUDE_REDACTED, value))]
        if kind == "compaction" and (summary := self._read(fields, Compaction, place).content):
            return [neutral.Text(summary)]
        if is_made_up_search(fields):
            self._job.drop_made_up_search(place)
            return []
        if is_assistant and kind_of(fields) not in ("", *_CONTENT_TYPES):
            self._job.drop_content(place, kind_of(fields))
            return []
        return [*self._content(at, place, fields)]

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
                raise not_portable(f"{place}.file_id", "an uploaded file")
        name = excerpt(typed(kind, str, f"{place}.type"))
        raise RequestError(f"{place}.type", f"{name} cannot be given to another upstream in this place")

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
                raise not_portable(f"{place}.file_id", "an uploaded file")
        raise RequestError(place, "has no data or URL")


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
