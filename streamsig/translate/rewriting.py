"""Rewrite a request in another protocol."""

from streamsig import protocols
from streamsig.errors import RequestError, excerpt
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols import ProtocolName
from streamsig.requests.history import arrange
from streamsig.requests.job import TranslationJob
from streamsig.requests.settings import distinct_tools, reject_if_vendors_tool_is_needed
from streamsig.streams.context import RequestFacts


def rewrite(request: JSONObject, client: ProtocolName, job: TranslationJob) -> tuple[JSONObject, RequestFacts]:
    """Read the request into a conversation, and write that in the upstream's protocol."""
    try:
        conversation = protocols.get(client).read_conversation(request, job)
        conversation.web_tools += job.web_tools
        conversation.tools = distinct_tools(conversation.tools, job)
        reject_if_vendors_tool_is_needed(conversation, job)
        call_ids = arrange(conversation, job)
        written = protocols.get(job.target.protocol).write(conversation, job)
    except RecursionError:
        raise RequestError("tools", "a schema is nested too deeply to convert") from None
    for place in conversation.untaken_settings():
        job.fields.drop(place)
    for name, tool in job.names.by_upstream_name.items():
        if name != tool.name:
            job.note("renamed", "tools", f"{excerpt(tool.name)} is called {excerpt(name)} upstream")
    return written, RequestFacts(
        job.names.by_upstream_name,
        call_ids,
        reencode=True,
        carries_in_ids=conversation.may_lose_reasoning,
        echo=conversation.echo,
        is_summary=conversation.is_summary,
        asks_for_search=bool(conversation.web_tools),
    )
