"""Accept the different ways in which clients write the same Gemini request."""

from streamsig.errors import RequestError, excerpt
from streamsig.formats.access import object_at
from streamsig.formats.jsonio import JSONObject
from streamsig.requests.schemas import camel_case

# These fields hold the user's own JSON, whose keys must not be renamed.
_FREE_FORM = {
    *("args", "response", "parameters", "parametersJsonSchema"),
    *("responseSchema", "responseJsonSchema", "_responseJsonSchema", "schema"),
}
# Google accepts a lone object in place of each of these.
_LISTS = {"contents", "parts", "tools", "functionDeclarations", "responseFormat"}
_SIGNATURE_KEYS = ("thoughtSignature", "thought_signature")
_HOLDERS = ("functionCall", "function_call", "functionResponse", "function_response")
_SIGNATURE_PLACES = (
    *((key,) for key in _SIGNATURE_KEYS),
    *((holder, key) for holder in _HOLDERS for key in _SIGNATURE_KEYS),
    ("extra_content", "google", "thought_signature"),
    ("extraContent", "google", "thoughtSignature"),
)


def unwrapped(body: JSONObject) -> tuple[JSONObject, str]:
    """Return the request without Antigravity's envelope, and the prefix for paths into it."""
    inner = body.get("request")
    return (inner, "request.") if isinstance(inner, dict) else (body, "")


def camel_cased(fields: JSONObject) -> JSONObject:
    """Rename keys to camel case, in place. Google also accepts snake case, and its Python SDK mixes the two."""
    if "_" in "".join(fields):
        renamed: JSONObject = {}
        for key, value in fields.items():
            if value is not None and renamed.setdefault(camel_case(key), value) != value:
                raise RequestError(excerpt(key), "is given in two spellings, with different values")
        fields.clear()
        fields |= renamed
    for key, value in fields.items():
        if isinstance(value, str) or key in _FREE_FORM:
            continue
        if isinstance(value, dict):
            fields[key] = [camel_cased(value)] if key in _LISTS else camel_cased(value)
        elif isinstance(value, list):
            for member in value:
                if isinstance(member, dict):
                    camel_cased(member)
    return fields


def call_of(part: JSONObject) -> JSONObject:
    call = part.get("functionCall") or part.get("function_call")
    return call if isinstance(call, dict) else {}


def response_of(part: JSONObject) -> JSONObject:
    response = part.get("functionResponse") or part.get("function_response")
    return response if isinstance(response, dict) else {}


def signature_of(part: JSONObject) -> tuple[tuple[str, ...], str]:
    """Return the keys that lead to a part's signature, and the signature. Both are empty if it has none."""
    if len(part) == 1 and "text" in part:
        return (), ""
    if isinstance(signature := part.get("thoughtSignature"), str):
        return ("thoughtSignature",), signature
    for place in _SIGNATURE_PLACES:
        if place[0] in part and isinstance(signature := object_at(part, *place[:-1]).get(place[-1]), str):
            return place, signature
    return (), ""


def set_signature(part: JSONObject, signature: str) -> None:
    """Remove the part's signature wherever it is, and put `signature`, unless empty, in `thoughtSignature`."""
    for place in _SIGNATURE_PLACES:
        object_at(part, *place[:-1]).pop(place[-1], None)
    if part.get("extra_content") == {"google": {}}:
        del part["extra_content"]
    if signature:
        part["thoughtSignature"] = signature
