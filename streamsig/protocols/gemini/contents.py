"""Read the `contents` of a Gemini request, which are its history, into neutral messages."""

from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

from streamsig import conversation as neutral
from streamsig.conversation import Reasoning
from streamsig.errors import SignatureError
from streamsig.formats.jsonio import JSONObject, dump_text
from streamsig.provenance.carried import GEMINI, GEMINI_NEXT, Carried
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.provenance.packing import is_pack, standard_alphabet, unpack
from streamsig.requests.fields import ContentShape, MediaShape
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import media_at

_UNSIGNED = Carried(GEMINI)
_SERVER_FIELDS = ("executable_code", "code_execution_result", "tool_call", "tool_response")
_server_outputs = attrgetter(*_SERVER_FIELDS)


class Camel(ContentShape, rename="camel"): ...


class Blob(Camel):
    mime_type: str = ""
    data: str = ""


class FileData(Camel):
    file_uri: str
    mime_type: str | None = None


class FunctionCall(Camel):
    name: str | None = None
    id: str | None = None
    args: JSONObject | None = None
    thought_signature: str | None = None


class PlainPart(MediaShape, rename="camel"):
    text: str | None = None
    inline_data: Blob | None = None
    file_data: FileData | None = None

    def media(self, at: int) -> list[neutral.Media]:
        found = []
        if blob := self.inline_data:
            found.append(neutral.Media(at, blob.mime_type.lower(), standard_alphabet(blob.data)))
            found[-1].missing_at = self.range_at if blob.data else f"contents[{at}]"
        if file := self.file_data:
            found.append(media_at(at, file.file_uri, "application/octet-stream"))
            found[-1].media_type = file.mime_type or found[-1].media_type
            found[-1].missing_at = found[-1].missing_at or self.range_at
        return found

    def contents(self, at: int) -> list[neutral.Content]:
        media = self.media(at)
        has_text = self.text or (self.text == "" and not media)
        return [neutral.Text(self.text or ""), *media] if has_text else [*media]


class FunctionResponse(Camel):
    name: str = ""
    id: str | None = None
    response: Any = None
    parts: list[PlainPart] | None = None


class UserPart(PlainPart):
    function_response: FunctionResponse | None = None


class GoogleExtra(Camel):
    thought_signature: str | None = None


class ExtraContent(Camel):
    google: GoogleExtra | None = None


class ModelPart(UserPart):
    thought: bool | None = None
    thought_signature: str | None = None
    extra_content: ExtraContent | None = None
    function_call: FunctionCall | None = None
    executable_code: Any = None
    code_execution_result: Any = None
    tool_call: Any = None
    tool_response: Any = None

    @property
    def signature(self) -> str | None:
        holders = self, self.function_call, self.extra_content and self.extra_content.google
        for holder in holders:
            if holder and holder.thought_signature:
                return holder.thought_signature
        return None


class UserContent(Camel):
    role: str | None = None
    parts: list[UserPart] | None = None


class ModelContent(Camel):
    role: str
    parts: list[ModelPart] | None = None


def messages_of(contents: list[JSONObject], job: TranslationJob) -> list[neutral.Message]:
    messages = []
    # The SDK stores one content for each chunk of the stream, so consecutive model contents are one message.
    for is_model, run in groupby(enumerate(contents), lambda pair: pair[1].get("role") in ("model", "assistant")):
        if is_model:
            messages.append(neutral.Message("assistant", _ModelMessage(job).read(list(run))))
        else:
            messages += [_user_message(at, fields, job) for at, fields in run]
    return messages


def _user_message(at: int, fields: JSONObject, job: TranslationJob) -> neutral.Message:
    content = job.fields.read(fields, UserContent, f"contents[{at}]")
    if content.role not in (None, "", "user", "system", "function", "tool"):
        job.fields.note_once("content_moved", f"contents[{at}].role", "an unknown role is taken to be the user's")
    parts: list[neutral.Part] = []
    for part in content.parts or ():
        if part.function_response:
            parts.append(_result(at, part.function_response))
        elif parts and type(last := parts[-1]) is neutral.Result and not part.text and _announces_media(last):
            last.content += part.media(at)
            continue
        if part.text or part.inline_data or part.file_data or not part.function_response:
            parts += part.contents(at)
    return neutral.Message("system" if content.role == "system" else "user", parts)


def _announces_media(result: neutral.Result) -> bool:
    """For older models, Gemini CLI puts a tool's media after its response. That media is not the user's."""
    return any(type(part) is neutral.Text and part.text.startswith("Binary content ") for part in result.content[:1])


class _ModelMessage:
    """Collects the model's parts. It joins each run of text or thought, and puts a signature before what it signs."""

    def __init__(self, job: TranslationJob) -> None:
        self._job = job
        self._parts: list[neutral.Part] = []
        self._run: list[str] = []
        self._run_is_thought = False
        self._has_pack = False

    def read(self, contents: list[tuple[int, JSONObject]]) -> list[neutral.Part]:
        for at, fields in contents:
            for part in self._job.fields.read(fields, ModelContent, f"contents[{at}]").parts or ():
                self._add(at, part)
        self._end_run(contents[-1][0])
        if self._has_pack:  # packs hold the reasoning with its text, so unsigned thought parts only repeat it
            return [part for part in self._parts if type(part) is not Reasoning or part.carried is not _UNSIGNED]
        return self._parts

    def _add(self, at: int, part: ModelPart) -> None:
        others: list[neutral.Part] = [*part.media(at)] if part.inline_data or part.file_data else []
        if others and part.thought:
            self._job.drop_content(f"contents[{at}].parts", "a thought's image")
            others = []
        if call := part.function_call:
            others.insert(0, neutral.Call(at, call.id or "", call.name or "", call.args or {}))
        if part.function_response:
            others.append(_result(at, part.function_response))
        if any(outputs := _server_outputs(part)):
            for kind, _ in filter(itemgetter(1), zip(_SERVER_FIELDS, outputs, strict=True)):
                self._job.drop_content(f"contents[{at}].parts", kind)
            if not (part.text or others):
                return  # its signature leaves with it

        is_thought = bool(part.thought and (part.text or not call))
        if is_thought:
            self._extend_run(at, part.text or "", is_thought=True)
        elif part.text and call:  # the signature is the call's
            self._extend_run(at, part.text, is_thought=False)
        if (signature := part.signature) and not is_sentinel(signature):
            self._sign(at, signature, is_thought)
        if part.text and not (is_thought or call):
            self._extend_run(at, part.text, is_thought=False)
        if others:
            self._end_run(at)
            self._parts += others

    def _sign(self, at: int, signature: str, is_thought: bool) -> None:
        if is_pack(signature):
            self._has_pack = True
            self._end_run(at)
            try:
                self._parts += [
                    Reasoning(at, text, carried) for carried, text in unpack(signature, self._job.allowance.admit)
                ]
            except SignatureError as error:
                self._job.note("signature_dropped", self._job.place(at), error.message)
        elif is_thought:
            self._end_run(at, Carried.parse(signature) or Carried(GEMINI, standard_alphabet(signature)))
        else:
            self._end_run(at)
            carried = Carried.parse(signature) or Carried(GEMINI_NEXT, standard_alphabet(signature))
            self._parts.append(Reasoning(at, "", carried))

    def _extend_run(self, at: int, text: str, is_thought: bool) -> None:
        if is_thought != self._run_is_thought:
            self._end_run(at)
        self._run.append(text)
        self._run_is_thought = is_thought

    def _end_run(self, at: int, carried: Carried = _UNSIGNED) -> None:
        if self._run:
            text = "".join(self._run)
            self._parts.append(Reasoning(at, text, carried) if self._run_is_thought else neutral.Text(text))
            self._run.clear()


def _result(at: int, response: FunctionResponse) -> neutral.Result:
    value, is_error = response.response, False
    if isinstance(value, dict):
        is_error = bool(value.get("error"))
        if len(value) == 1 and ("output" in value or is_error):  # Gemini's convention for wrapping a plain result
            (value,) = value.values()
    content: list[neutral.Content] = []
    if value is not None:
        content.append(neutral.Text(value if isinstance(value, str) else dump_text(value)))
    for part in response.parts or ():
        content += part.contents(at)
    return neutral.Result(at, response.id or "", content, is_error, response.name)
