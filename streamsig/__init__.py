"""Transcode LLM streams between Claude, Gemini, Responses and Chat Completions without losing a signature."""

from typing import TYPE_CHECKING

from streamsig.lazy import exports

if TYPE_CHECKING:
    from streamsig import events, signature
    from streamsig.decoding import Decoder, Encoder
    from streamsig.errors import (
        LimitError,
        MalformedError,
        RequestError,
        SignatureError,
        StreamsigError,
        TruncatedError,
        UpstreamError,
        UsageError,
    )
    from streamsig.events import Usage
    from streamsig.limits import Limits
    from streamsig.models import Traits, traits_of
    from streamsig.notes import Note
    from streamsig.protocols import error_body
    from streamsig.requests.translation import Turn, translate_request
    from streamsig.signature.inspection import inspect_signature
    from streamsig.transcoder import Transcoder, atranscode, transcode
    from streamsig.whole import translate_response
else:
    __getattr__ = exports(
        __name__,
        {
            "streamsig": "events signature",
            "streamsig.decoding": "Decoder Encoder",
            "streamsig.errors": (
                "LimitError MalformedError RequestError SignatureError StreamsigError "
                "TruncatedError UpstreamError UsageError"
            ),
            "streamsig.events": "Usage",
            "streamsig.limits": "Limits",
            "streamsig.models": "Traits traits_of",
            "streamsig.notes": "Note",
            "streamsig.protocols": "error_body",
            "streamsig.requests.translation": "Turn translate_request",
            "streamsig.signature.inspection": "inspect_signature",
            "streamsig.transcoder": "Transcoder atranscode transcode",
            "streamsig.whole": "translate_response",
        },
    )

__all__ = [
    "Decoder",
    "Encoder",
    "LimitError",
    "Limits",
    "MalformedError",
    "Note",
    "RequestError",
    "SignatureError",
    "StreamsigError",
    "Traits",
    "Transcoder",
    "TruncatedError",
    "Turn",
    "UpstreamError",
    "Usage",
    "UsageError",
    "atranscode",
    "error_body",
    "events",
    "inspect_signature",
    "signature",
    "traits_of",
    "transcode",
    "translate_request",
    "translate_response",
]
