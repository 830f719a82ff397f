"""Signatures that a host sends in a message field of its own. They travel as an entry in a `chat:` carrier."""

from streamsig.formats.jsonio import JSONObject
from streamsig.provenance.carried import Carried
from streamsig.provenance.packing import carry_entry

SIGNATURE_FIELDS = ("reasoning_opaque", "encrypted_content")
_ENTRY_TYPE = "streamsig.fields"


def carry_fields(fields: JSONObject) -> Carried:
    return carry_entry({"type": _ENTRY_TYPE, "fields": fields})


def fields_of(entry: JSONObject) -> JSONObject | None:
    """Return the message fields that an entry holds, or None if it is an ordinary `reasoning_details` entry.

    A carrier is the client's input, so any field that is not a known signature is ignored.
    """
    if entry.get("type") != _ENTRY_TYPE:
        return None
    fields = entry.get("fields")
    if not isinstance(fields, dict):
        return {}
    return {name: fields[name] for name in SIGNATURE_FIELDS if isinstance(fields.get(name), str)}
