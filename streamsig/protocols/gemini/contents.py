"""Read the `contents` of a Gemini request, which are its history, into neutral messages."""

from itertools import groupby
from typing import Any

from streamsig import conversation as neutral
from streamsig.conversation import Reasoning
from streamsig.errors import RequestError, SignatureError
from streamsig.formats.jsonio import JSONObject, dump_text
from streamsig.protocols.gemini import wire
from streamsig.protocols.gemini.spelling import signature_of
from streamsig.provenance.carried import GEMINI, GEMINI_NEXT, Carried
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.provenance.packing import is_pack, standard_alphabet, unpack
from streamsig.requests.job import TranslationJob
from streamsig.requests.parsing import media_at, unread

_UNSIGNED = Carried(GEMINI)


class FileData(wire.Camel):
    file_uri: str
    mime_type: str | None = None


class FunctionCall(wire.Camel):
    name: str
    id: str | None = None
    args: JSONObject | None = None


class FunctionResponse(wire.Camel):
    name: str = ""
    id: str | None = None
    response: Any = None
    parts: "list[Part] | None" = None


class Part(wire.BasePart):
    function_call: FunctionCall | None = None
    function_response: FunctionResponse | None = None
    file_data: FileData | None = None


class Content(wire.Camel):
    role: str | None = None
    parts: list[Part] | None = None


def messages_of(contents: list[Content], raw: list[JSONObject], job: TranslationJob) -> list[neutral.Message]:
    messages = []
    # The SDK stores one content for each chunk of the stream, so consecutive model contents are one message.
    for is_model, run in groupby(enumerate(contents), lambda pair: pair[1].role in ("model", "assistant")):
        if is_model:
            messages.append(neutral.Message("assistant", _ModelMessage(job).read(list(run), raw)))
            continue
        for at, content in run:
            read = (_user_part(at, n, part, raw[at]["parts"][n], job) for n, part in enumerate(content.parts or ()))
            parts = [part for part in read if part]
            is_system = content.role == "system" and all(isinstance(part, neutral.Text) for part in parts)
            messages.append(neutral.Message("system" if is_system else "user", parts))
    return messages


class _ModelMessage:
    """Collects the model's parts. It joins each run of text or thought, and puts a signature before what it signs."""

    def __init__(self, job: TranslationJob) -> None:
        self._job = job
        self._parts: list[neutral.Part] = []
        self._run: list[str] = []
        self._run_is_thought = False
        self._has_pack = False

    def read(self, contents: list[tuple[int, Content]], raw: list[JSONObject]) -> list[neutral.Part]:
        for at, content in contents:
            for index, part in enumerate(content.parts or ()):
                if kind := _server_tool_field(part):
                    self._job.drop_content(f"contents[{at}].parts[{index}]", kind)
                else:
                    self._add(at, part, part.thought_signature or signature_of(raw[at]["parts"][index])[1])
        self._end_run(contents[-1][0])
        if self._has_pack:  # packs hold the reasoning with its text, so unsigned thought parts only repeat it
            return [part for part in self._parts if not isinstance(part, Reasoning) or part.carried is not _UNSIGNED]
        return self._parts

    def _add(self, at: int, part: Part, signature: str) -> None:
        if part.thought:
            self._extend_run(at, part.text or "", is_thought=True)
        if signature and not is_sentinel(signature):
            self._sign(at, signature, bool(part.thought))
        if part.thought:
            return
        if part.text:
            self._extend_run(at, part.text, is_thought=False)
        if call := part.function_call:
            self._end_run(at)
            self._parts.append(neutral.Call(at, call.id or "", call.name, call.args or {}))
        elif media := _media(at, part):
            self._end_run(at)
            self._parts.append(media)

    def _sign(self, at: int, signature: str, is_thought: bool) -> None:
        if is_pack(signature):
            self._has_pack = True
            self._end_run(at)
            try:
                self._parts += [Reasoning(at, text, carried) for carried, text in unpack(signature)]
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


def _server_tool_field(part: Part) -> str | None:
    if part.text is not None or part.function_call:
        return None
    return next((kind for kind in wire.SERVER_TOOL_FIELDS if getattr(part, kind)), None)


def _user_part(at: int, index: int, part: Part, raw: JSONObject, job: TranslationJob) -> neutral.Part | None:
    if response := part.function_response:
        return _result(at, response)
    if part.text is not None:
        return neutral.Text(part.text)
    if media := _media(at, part):
        return media
    place = f"contents[{at}].parts[{index}]"
    if kind := _server_tool_field(part):
        job.drop_content(place, kind)
    elif part.function_call or unread(raw, Part):
        raise RequestError(place, "this kind of user part cannot be given to another upstream")
    return None


def _result(at: int, response: FunctionResponse) -> neutral.Result:
    value, is_error = response.response, False
    if isinstance(value, dict):
        is_error = bool(value.get("error"))
        if len(value) == 1 and ("output" in value or is_error):  # Gemini's convention for wrapping a plain result
            (value,) = value.values()
    content: list[neutral.Content] = []
    if value is not None:
        content.append(neutral.Text(value if isinstance(value, str) else dump_text(value)))
    content += [_media(at, part) or neutral.Text(part.text or "") for part in response.parts or ()]
    return neutral.Result(at, response.id or "", content, is_error, response.name)


def _media(at: int, part: Part) -> neutral.Media | None:
    if blob := part.inline_data:
        return neutral.Media(at, blob.mime_type.lower(), standard_alphabet(blob.data))
    if file := part.file_data:
        media = media_at(at, file.file_uri, "application/octet-stream")
        media.media_type = file.mime_type or media.media_type
        return media
    return None
