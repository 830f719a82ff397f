"""The several ways in which clients write the same Gemini request."""

from typing import Any

from streamsig.formats.jsonio import JSONObject
from streamsig.requests.review import text_at
from streamsig.requests.schemas import camel_case

# Their contents are the user's own, so their keys stay as they are.
_FREE_FORM = {"args", "response", "parameters", "parametersJsonSchema", "responseSchema", "responseJsonSchema"}
_LISTS = {"contents", "parts", "tools", "functionDeclarations"}  # protobuf's JSON takes one member for a list of it
_SIGNATURE_KEYS = ("thoughtSignature", "thought_signature")
_SIGNATURE_PLACES = (
    *((key,) for key in _SIGNATURE_KEYS),
    *((call, key) for call in ("functionCall", "function_call") for key in _SIGNATURE_KEYS),
    ("extra_content", "google", "thought_signature"),
    ("extraContent", "google", "thoughtSignature"),
)


def unwrapped(body: JSONObject) -> tuple[JSONObject, str]:
    """The request inside Antigravity's envelope, if it has one, and the path to it."""
    inner = body.get("request")
    return (inner, "request.") if isinstance(inner, dict) else (body, "")


def camel_cased(fields: JSONObject) -> JSONObject:
    """Google's servers take snake case too, and its Python SDK mixes the two. Changes `fields` in place."""
    if "_" in "".join(fields):
        renamed = {camel_case(key): value for key, value in fields.items()}
        fields.clear()
        fields |= renamed
    for key, value in fields.items():
        if type(value) is str or key in _FREE_FORM:
            continue
        if type(value) is dict:
            fields[key] = [camel_cased(value)] if key in _LISTS else camel_cased(value)
        elif type(value) is list:
            for member in value:
                if type(member) is dict:
                    camel_cased(member)
    return fields


def field_of(part: JSONObject, camel: str, snake: str) -> JSONObject | None:
    value = part.get(camel) or part.get(snake)
    return value if isinstance(value, dict) else None


def call_of(part: JSONObject) -> JSONObject | None:
    return field_of(part, "functionCall", "function_call")


def response_of(part: JSONObject) -> JSONObject | None:
    return field_of(part, "functionResponse", "function_response")


def signature_of(part: JSONObject) -> tuple[tuple[str, ...], str]:
    """The keys under which a part has its signature, and the signature. No keys if it has none."""
    if len(part) == 1 and "text" in part:
        return (), ""
    for place in _SIGNATURE_PLACES:
        if place[0] in part and isinstance(_holder(part, place).get(place[-1]), str):
            return place, text_at(part, *place)
    return (), ""


def set_signature(part: JSONObject, signature: str) -> None:
    """In the canonical place and no other; an empty one removes it."""
    for place in _SIGNATURE_PLACES:
        _holder(part, place).pop(place[-1], None)
    if part.get("extra_content") == {"google": {}}:
        del part["extra_content"]
    if signature:
        part["thoughtSignature"] = signature


def _holder(part: JSONObject, place: tuple[str, ...]) -> JSONObject:
    holder: Any = part
    for key in place[:-1]:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if isinstance(holder, dict) else {}
