"""The words of a compaction that streamsig makes: the request for a summary, and the summary's return."""

from collections.abc import Iterable

from streamsig.errors import RequestError, SignatureError
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.notes import Notes
from streamsig.provenance.hosted import summary_in

ASKED = "the upstream is asked for a summary in place of a compaction"
OPENED = "a summary that streamsig made is the user's text"

_TASK = (
    "Summarise the conversation so far. The summary will replace it, and the work must continue from the summary "
    "alone. Keep the user's goals and instructions, the decisions made, what is done, what is left to do, and every "
    "name, path, command, error and figure that is still needed."
)
_FORM = "Call no tool, and answer with nothing but the summary."
_HEADING = "The earlier part of this conversation was replaced by this summary:"


def summary_prompt(instructions: str = "") -> str:
    return f"{instructions.strip() or _TASK}\n\n{_FORM}"


def note_automatic_compaction(edits: Iterable[JSONObject], notes: Notes) -> None:
    if any(text_at(edit, "type").startswith("compact") for edit in edits):
        message = "the upstream will not compact the history by itself, so the client must ask for it"
        notes.add("setting_dropped", "context_management", message)


def summary_text(carrier: str, place: str) -> str:
    """Return the user text for a `summary:` carrier. A damaged one is an error, because the history is gone."""
    try:
        return f"{_HEADING}\n\n{summary_in(carrier)}"
    except SignatureError as error:
        problem = f"this summary is damaged ({error.message}), and the history that it replaced cannot be restored"
        raise RequestError(place, problem) from None
