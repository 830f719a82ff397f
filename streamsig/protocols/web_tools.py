"""Read the declarations of hosted search and fetch. Hosts borrow each other's, so one reader serves every protocol."""

import re

from msgspec.structs import asdict

from streamsig.conversation import Location, Setting, VendorTool, WebKind, WebTool
from streamsig.formats.access import object_at, objects, remove, text_at
from streamsig.formats.jsonio import JSONObject, present
from streamsig.models import Traits
from streamsig.notes import Notes
from streamsig.requests import web
from streamsig.requests.fields import Inert, Shape
from streamsig.requests.job import TranslationJob

BASIC_SEARCH = "web_search_20250305"
"""Claude's first search tool. Later ones search through code execution, whose blocks cross to no other protocol."""

_TYPE = re.compile(r"(?:openrouter:)?web_(search|fetch)(?:_preview)?(?:_[\d_]+)?")
_RUN_BY_CLIENT = re.compile(r"computer|browser_toolset|bash_|text_editor_|memory_|wait_|local_shell$|apply_patch$")
_OTHER_LIMITS = ("max_content_tokens", "timeRangeFilter", "blockingConfidence")
_GEMINI_KINDS: dict[str, WebKind] = {"googlesearch": "search", "googlesearchretrieval": "search", "urlcontext": "fetch"}


class UserLocation(Shape):
    type: Inert = None
    city: str | None = None
    region: str | None = None
    country: str | None = None
    timezone: str | None = None
    approximate: "UserLocation | None" = None  # Chat nests it


class Filters(Shape):
    allowed_domains: list[str] | None = None
    blocked_domains: list[str] | None = None


class Options(Filters):
    type: Inert = None
    name: str | None = None
    filters: Filters | None = None
    excluded_domains: list[str] | None = None
    excludeDomains: list[str] | None = None
    max_uses: int | None = None
    external_web_access: bool | None = None
    url_sources: JSONObject | None = None
    user_location: UserLocation | None = None
    search_context_size: str | None = None
    allowed_callers: Inert = None  # they say only whether the vendor's code execution may filter the results


def web_kind(name: str) -> WebKind | None:
    """Return what a tool's type, or a key of a Gemini tool, declares. Return None for any other tool."""
    if match := _TYPE.fullmatch(name):
        return "search" if match[1] == "search" else "fetch"
    return _GEMINI_KINDS.get(name.replace("_", "").lower())


def read_hosted_tool(name: str, fields: object, place: str, job: TranslationJob) -> WebTool | VendorTool:
    """Read a tool that is no function. Only a search or a fetch can go to another upstream."""
    kind = web_kind(name)
    if kind is None:
        return VendorTool(name, place, hosted_name(name, fields), is_run_by_client(name, fields))
    if isinstance(fields, dict) and isinstance(nested := fields.get("parameters"), dict):  # OpenRouter's form
        fields = {key: value for key, value in fields.items() if key != "parameters"} | nested
    other_limit = next((key for key in _OTHER_LIMITS if object_at(fields).get(key)), None)
    options = job.fields.read(fields, Options, place)
    filters = options.filters or Filters()
    blocked = options.blocked_domains, filters.blocked_domains, options.excluded_domains, options.excludeDomains
    given = options.user_location or UserLocation()
    where = given.approximate or given
    location = Location(where.city, where.region, where.country, where.timezone)
    return WebTool(
        kind=kind,
        place=place,
        name=(options.name or choice_name(name)) if options.type else "",
        allowed_domains=options.allowed_domains or filters.allowed_domains or None,
        blocked_domains=[domain for domains in blocked for domain in domains or ()] or None,
        max_uses=options.max_uses,
        is_cache_only=options.external_web_access is False or None,
        url_sources=options.url_sources or None,
        other_limit=other_limit,
        location=Setting(None if location == Location() else location),
        context_size=Setting(options.search_context_size),
    )


def is_run_by_client(kind: str, fields: object) -> bool:
    is_local_shell = kind == "shell" and text_at(fields, "environment", "type") in ("", "local")
    return is_local_shell or text_at(fields, "execution") == "client" or bool(_RUN_BY_CLIENT.match(kind))


def hosted_name(kind: str, fields: object) -> str:
    """Return the name by which a change or a choice refers to a tool that is no function."""
    names = (text_at(fields, key) for key in ("name", "server_label", "mcp_server_name"))
    return next(filter(None, names), choice_name(kind))


def check_callers(callers: list[str] | None, place: str, job: TranslationJob) -> None:
    """Refuse a function that only the vendor's code execution may call. Here the model would call it directly."""
    if callers and "direct" not in callers:
        job.fields.require(f"{place}.allowed_callers", "limit")


def choice_name(tool_type: str) -> str:
    """Return the name of a tool that a choice gives by its type. All versions of a web tool share one name."""
    kind = web_kind(tool_type)
    return f"web_{kind}" if kind else tool_type


def approximate_location(tool: WebTool) -> JSONObject | None:
    location = tool.location.take()
    return present(type="approximate", **asdict(location)) if location else None


def fit_web_tools_in_place(request: JSONObject, traits: Traits, notes: Notes) -> bool:
    """Remove the web tools that the provider lacks from a request that keeps its protocol. True if it changed.

    Raises NoSearchError if the request needs one of them.
    """
    has_basic_search = traits.search_dialect == "vertex" and traits.family == "claude"
    if traits.searches is not False and not has_basic_search:
        return False
    if isinstance(request.get("request"), dict):  # Antigravity's envelope
        request = request["request"]
    lacking: tuple[WebKind, ...] = ("search", "fetch") if traits.searches is False else ("fetch",)
    is_unasked = any(tool.get("external_web_access") is False for _, tool in objects(request, "tools"))  # as Codex's is
    lost = _remove_tools(request, lacking)
    for place, kind in lost:
        _check_can_go(request, place, kind)
        notes.add("tool_dropped", place, f"the web {kind} is left out: {web.cannot(kind)}", is_routine=is_unasked)
    if lost and not request.get("tools"):
        for key in ("tools", "tool_choice", "toolConfig", "tool_config"):
            request.pop(key, None)
    return (has_basic_search and _use_basic_search(request, notes)) or bool(lost)


def _remove_tools(request: JSONObject, lacking: tuple[WebKind, ...]) -> list[tuple[str, WebKind]]:
    """Return the place and kind of each tool that was removed."""
    lost: list[tuple[str, WebKind]] = []
    if "search" in lacking and request.pop("web_search_options", None) is not None:
        lost.append(("web_search_options", "search"))
    emptied = set()
    for index, tool in objects(request, "tools"):
        for name in [text_at(tool, "type")] if "type" in tool else list(tool):  # one Gemini tool can declare several
            if (kind := web_kind(name)) and kind in lacking and tool.pop(name, tool) is not None:
                lost.append((f"tools[{index}]", kind))
                if "type" in tool or not tool:
                    emptied.add(index)
    remove(request, "tools", emptied)
    return lost


def _check_can_go(request: JSONObject, place: str, kind: WebKind) -> None:
    choice = request.get("tool_choice") or text_at(request, "generation_config", "tool_choice")
    is_forced = f"web_{kind}" in (text_at(choice, "name"), choice_name(text_at(choice, "type")))
    is_forbidden = "none" in (choice, text_at(choice, "type"))
    has_others = request.get("tools") or request.get("functions")
    has_others = has_others or any(item.get("tools") for _, item in objects(request, "input"))  # Codex's place for them
    if is_forced or not (has_others or is_forbidden):
        raise web.no_search(place, web.cannot(kind))


def _use_basic_search(request: JSONObject, notes: Notes) -> bool:
    is_changed = False
    for index, tool in objects(request, "tools"):
        if web_kind(text_at(tool, "type")) == "search" and tool["type"] != BASIC_SEARCH:
            notes.add("setting_changed", f"tools[{index}].type", "the provider has only the basic web search")
            tool["type"], is_changed = BASIC_SEARCH, True
            for newer_option in ("allowed_callers", "response_inclusion"):
                tool.pop(newer_option, None)
    return is_changed
