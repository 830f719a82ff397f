"""Rewrite a request in another protocol."""

from streamsig import protocols
from streamsig.errors import RequestError, excerpt
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols import ProtocolName
from streamsig.requests.changes import apply_changes
from streamsig.requests.history import arrange
from streamsig.requests.job import TranslationJob
from streamsig.requests.requirements import unmet
from streamsig.streams.context import RequestFacts


def rewrite(request: JSONObject, client: ProtocolName, job: TranslationJob) -> tuple[JSONObject, RequestFacts]:
    """Read the request into a conversation, and write that in the upstream's protocol."""
    try:
        conversation = protocols.get(client).read_conversation(request, job)
        if job.fields.unmet:
            raise job.fields.unmet
        apply_changes(conversation, job)
        call_ids = arrange(conversation, job)
        written = protocols.get(job.target.protocol).write(conversation, job)
    except RecursionError:
        raise RequestError("tools", "a schema is nested too deeply to convert") from None
    if (wanted := conversation.modalities.value) and not conversation.modalities.is_taken:
        raise unmet(wanted.place, "output")
    if stops := tuple(filter(None, conversation.stop)):
        message = "streamsig enforces the sequences that the upstream does not take"
        job.note("setting_changed", "stop", message, is_routine=True)
    for place in conversation.untaken_settings():
        job.fields.drop(place)
    for name, tool in job.names.by_upstream_name.items():
        if name != tool.name:
            job.note("renamed", "tools", f"{excerpt(tool.name)} is called {excerpt(name)} upstream", is_routine=True)
    return written, RequestFacts(
        job.names.by_upstream_name,
        call_ids,
        reencode=True,
        carries_in_ids=conversation.may_lose_reasoning,
        echo=conversation.echo,
        is_summary=conversation.is_summary,
        stop=stops,
        is_plain=conversation.is_plain,
        hides_reasoning=conversation.is_plain and conversation.hides_reasoning,
        needs_signatures=job.traits.makes_images,
        asks_for_search=bool(conversation.web_tools),
    )
