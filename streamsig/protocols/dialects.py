"""Apply traits to the JSON that is about to be sent to an upstream.

A translated request is fitted to all of its model's traits, and one that keeps its protocol only to its provider's
dialect. After a refusal, either is fitted once more, to the traits that its mends name. The JSON is edited in place,
so that unknown fields survive.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import ClassVar, Literal, TypeAlias

from msgspec.structs import replace

from streamsig.conversation import SAMPLING
from streamsig.formats.access import objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import EFFORTS, Traits
from streamsig.notes import NoteCode, Notes
from streamsig.protocols.draft import CONTINUE, Attachment, Draft, fit_ids
from streamsig.protocols.spellings import LOSSY_SPELLINGS, SPELLINGS, Speller
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.provenance.policy import Decision
from streamsig.requests import attachments, settings
from streamsig.requests.job import TranslationJob
from streamsig.requests.names import CallIds, Rules
from streamsig.requests.requirements import is_routine
from streamsig.requests.review import LocatedSignature, Review
from streamsig.streams.context import RequestFacts

Subject: TypeAlias = Literal["image", "file", "reasoning"]
Reach: TypeAlias = Mapping[Subject, int]
"""From how many members at the start of the history the mends remove each subject."""

NO_RULES = Traits(efforts=EFFORTS)
"""The traits under which a fitter changes nothing."""

_SAMPLING = tuple(name for name in SAMPLING if name != "seed")  # a model that fixes its sampling still takes a seed
_THINKING_FIELDS = ("thinking", "reasoning", "reasoning_effort")


class Fitter(Draft):
    """Decides what each trait changes, and adds a note for it. Each protocol's subclass knows how to spell that."""

    review: ClassVar[Callable[[JSONObject, Review], None]]

    def fit(self, dialect: Traits, job: TranslationJob, facts: RequestFacts, reach: Reach | None = None) -> bool:
        """Return True if the request changed. `self.facts` then says what the answer's stream must undo.

        With `reach`, the dialect holds mends, and each note has the code `mended`.
        """
        self.dialect, self.job, self.facts, self.reach = dialect, job, facts, reach
        if reach is None and dialect == NO_RULES:
            return False
        notes_before = len(job.notes)
        fits_media = not (dialect.takes_images and dialect.takes_files and dialect.takes_media_urls)
        self.prepare(is_thorough=reach is not None or (dialect is not self.model and fits_media))
        if fits_media:  # this and the reasoning go by places in the history, which the later edits move
            self._fit_media()
        if reach and "reasoning" in reach:
            self._drop_reasoning(reach["reasoning"])
        takes_formats = dialect.takes_json_schema and dialect.takes_json_mode and dialect.takes_json_with_tools
        if not takes_formats or "response_format" in dialect.refused_fields:
            self._fit_format()
        if not dialect.takes_forbidden_tools and self.request.get("tool_choice") in ("none", {"type": "none"}):
            self.delete(self.slots("tools tool_choice parallel_tool_calls"))
            self.note("setting_changed", "tools", "the model is shown none, since it may call none", is_routine=True)
        if not (dialect.takes_forced_tools and dialect.takes_forced_tools_while_thinking) and self.forces_tool():
            self._fit_forced_tool()
        self._fit_history()
        if dialect.max_output_tokens:
            self._cap_token_limit(dialect.max_output_tokens)
        self._fit_effort()
        self.fit_own_fields()
        self._drop_refused_fields()
        if dialect.needs_plain:
            self._respell()
        return len(job.notes) > notes_before

    def note(self, code: NoteCode, place: str, message: str, is_routine: bool = False) -> None:
        """What is routine for a known model is a surprise after a refusal, so a mend's note is not routine."""
        self.job.note(code if self.reach is None else "mended", place, message, is_routine and self.reach is None)

    def fit_own_fields(self) -> None:
        """Apply the traits that concern only this protocol."""

    def drop_unreviewed_reasoning(self) -> bool:
        """Remove the reasoning that `review` does not know. Return True if there was any."""
        return False

    def fit_roles(self) -> dict[str, str]:
        """Change the roles that the dialect rejects. Return the new role of each."""
        has_preamble = bool(self.request.get("system") or self.request.get("instructions"))
        changed: dict[str, str] = {}
        for index, message in enumerate(self.history):
            if not isinstance(message, dict) or (role := message.get("role")) not in ("system", "developer"):
                continue
            if (index or has_preamble) and not self.dialect.takes_later_system:
                message["role"] = changed[role] = "user"
            elif role == "developer" and not self.dialect.takes_developer_role:
                message["role"] = changed[role] = "system"
        return changed

    def _fit_media(self) -> None:
        """Put a sentence in the place of media that the model cannot take, unless the user has just sent it."""
        if not (unfit := [(each, kind) for each in self.attachments() if (kind := self._unfit_kind(each))]):
            return
        first_unanswered = self.first_unanswered()
        is_fresh = [each.media.at >= first_unanswered and self.is_users_own(each) for each, _ in unfit]
        for (attachment, kind), must_stay in zip(unfit, is_fresh, strict=True):
            if attachment.text is not None:
                self.replace_attachment(attachment, attachment.text)
                self.note("content_moved", self.job.history_field, "a text file became text", is_routine=True)
            elif not must_stay:
                is_result = attachment.is_result or not self.is_users_own(attachment)
                self.replace_attachment(attachment, attachments.unseen(kind, is_result))
                self.note("content_dropped", self.job.history_field, f"the model is told that it cannot see {kind}")
            elif self.reach is None:
                is_text_only = not (self.dialect.takes_images or self.dialect.takes_files)
                receiver = "a text-only model" if is_text_only else "this model"
                raise attachments.refuse_fresh(self.job.history_field, receiver, kind)

    def _unfit_kind(self, attachment: Attachment) -> str:
        """Return words for media that the model cannot take, or "" if it can."""
        media, dialect = attachment.media, self.dialect
        if self.reach is not None and media.at >= self.reach.get("image" if media.is_image else "file", 0):
            return ""
        if not (dialect.takes_images if media.is_image else dialect.takes_files):
            return attachments.kind_of(media.media_type)
        return f"{attachments.kind_of(media.media_type)} by URL" if media.url and not dialect.takes_media_urls else ""

    def _drop_reasoning(self, count: int) -> None:
        def judge(found: LocatedSignature) -> Decision | None:
            is_needed = found.first_call and is_sentinel(found.carried.signature)
            return None if is_needed else Decision("drop_block", "the upstream refused it")

        covered = type(self)({self.history_field: self.history[:count], "model": self.job.model}, self.model)
        traits = replace(self.model, needs_litellm_fields=False, binds_thinking=False)
        review = Review(judge, traits, sentinels="every_step", strips_unsigned=True)
        type(self).review(covered.request, review)
        if covered.drop_unreviewed_reasoning() or review.is_changed:
            self.history[:count] = covered.history
            self.note("signature_dropped", self.job.history_field, "the model's earlier reasoning was left out")

    def _fit_format(self) -> None:
        dialect, schema = self.dialect, self.output_schema()
        has_tools = self.request.get("tools") or "web_search_options" in self.request
        takes_json = "response_format" not in dialect.refused_fields
        takes_json &= dialect.takes_json_with_tools or not has_tools
        if schema is None or (takes_json and (dialect.takes_json_schema if schema else dialect.takes_json_mode)):
            return
        self.note("setting_changed", "response_format", "the model cannot be held to it, and is asked in words")
        has_json_mode = takes_json and self.has_json_mode and dialect.takes_json_mode
        self.remove_format(keeps_json_mode=has_json_mode and settings.is_object(schema))
        self.instruct(settings.json_in_words(schema))

    def _fit_forced_tool(self) -> None:
        """A forced tool is a requirement and thinking is a preference, so thinking gives way if that is enough."""
        is_thinking_the_obstacle = self.dialect.takes_forced_tools
        if is_thinking_the_obstacle and self.model.thinking == "none":
            return
        if is_thinking_the_obstacle and self.can_stop_thinking and "none" in self.model.efforts:
            if not self.is_thinking_off():
                self.note("setting_changed", "reasoning", "it is off: this model cannot be forced while it thinks")
                self.set_effort("none")
            return
        names = self.names_at(self.chosen_names)
        if set(names) <= {text_at(tool, "name") for tool in self.objects(f"tools {self.functions}")}:
            self.note("setting_changed", "tool_choice", "the model cannot be forced to call it, and is asked in words")
            self.relax_tool_choice()
            self.instruct(f"Answer by calling {' or '.join(names) or 'one of your tools'}.")

    def _fit_history(self) -> None:
        dialect, history, place = self.dialect, self.history, self.job.history_field
        if not (dialect.takes_later_system and dialect.takes_developer_role):
            for old, new in self.fit_roles().items():
                self.note("content_moved", place, f"a {old} message became a {new} message", is_routine=True)
        if history and not dialect.takes_prefill and self.is_answer(history[-1]):
            self.note("content_added", place, "this model needs the history to end with the user", is_routine=True)
            history.append(self.user_message(CONTINUE))
        if not dialect.takes_result_media and (inside := [each for each in self.attachments() if each.is_result]):
            self.note("content_moved", place, "a result's media follows in a user message", is_routine=True)
            self._move_after_results(inside)
        if dialect.call_id_length and fit_ids(self.id_slots(), CallIds(Rules(), Notes(), dialect.call_id_length)):
            self.note("renamed", place, f"each call's id has {dialect.call_id_length} characters", is_routine=True)

    def _move_after_results(self, inside: list[Attachment]) -> None:
        """No message may stand between the results of one step, so their media follows the last of them."""
        history, moved = self.history, defaultdict(list)
        end = 0
        for attachment in inside:
            end = max(end, attachment.media.at + 1)
            while end < len(history) and any(map(self.is_result, objects_at(history[end], ()))):
                end += 1
            moved[end].append(attachment.part)
            self.take_out(attachment)
        for end in reversed(moved):
            history.insert(end, self.user_message(f"{attachments.FROM_RESULT}:", moved[end]))

    def _cap_token_limit(self, most: int) -> None:
        for holder, key in self.slots(self.token_limits):
            if isinstance(limit := holder[key], int) and limit > most:
                holder[key] = most
                self.note("setting_changed", key, f"the model does not take {limit}; it gets {most}", is_routine=True)

    def _fit_effort(self) -> None:
        efforts = self.dialect.efforts
        for holder, key in self.field("reasoning_effort"):
            if isinstance(given := holder[key], str) and (wanted := given.lower()) not in efforts and wanted in EFFORTS:
                if nearest := settings.nearest_effort(wanted, efforts):
                    holder[key] = nearest.upper() if given.isupper() else nearest
                else:
                    self.delete([(holder, key)])
                message = f"the model does not take the effort {wanted}; it gets {nearest or 'its default'}"
                self.note("setting_changed", key, message, is_routine=bool(nearest) and wanted != "none")
        if "none" not in efforts and self.is_switched_off():
            self.note("setting_changed", "reasoning", "the model cannot stop thinking; it thinks the least it can")
            self.set_effort(settings.nearest_effort("none", efforts))

    def _drop_refused_fields(self) -> None:
        dialect = self.dialect
        names = dialect.refused_fields + (_THINKING_FIELDS if dialect.thinking == "none" else ())
        for name in names if dialect.takes_sampling else names + _SAMPLING:
            if name == "response_format" or not (slots := self.field(name)):
                continue
            if name == "stop":
                stop = (*self.facts.stop, *filter(None, self.names_at(self.optional_fields.get(name, name))))
                self.facts = replace(self.facts, stop=tuple(dict.fromkeys(stop)))
                self.note("setting_changed", name, "the upstream rejects it, so streamsig enforces it", is_routine=True)
            else:
                holder, key = slots[0]
                is_usual = (
                    is_routine(name) or name == "reasoning_content" or settings.is_usual_sampling(name, holder[key])
                )
                self.note("setting_dropped", name, "the upstream rejects it", is_usual)
            self.delete(slots)

    def _respell(self) -> None:
        speller = Speller(self, self.facts, self.job.limits, is_guess=self.reach is not None)
        for name, (edit, place, message) in SPELLINGS.items():
            if name in self.dialect.needs_plain and edit(speller):
                code: NoteCode = "renamed" if name.endswith(("_names", "_ids")) else "setting_changed"
                self.job.note(code if self.reach is None else "mended", place, message, name not in LOSSY_SPELLINGS)
        self.facts = speller.facts
