"""Transcode LLM streams between Claude, Gemini, Responses and Chat Completions without losing a signature."""

from streamsig import events, models, signature
from streamsig.errors import (
    ErrorKind,
    LimitError,
    MalformedError,
    NoSearchError,
    RequestError,
    SignatureError,
    StreamsigError,
    TruncatedError,
    UnsupportedContentError,
    UpstreamError,
    UsageError,
)
from streamsig.events import Usage
from streamsig.limits import Limits
from streamsig.models import Traits
from streamsig.notes import Note, NoteCode
from streamsig.protocols import ProtocolName, error_body
from streamsig.provenance.inspection import inspect_signature
from streamsig.providers import Provider, traits_of
from streamsig.streams.context import RepeatableStamps, Stamps
from streamsig.translate.decoding import Decoder, Encoder
from streamsig.translate.pipelines import Edit, Watch
from streamsig.translate.transcoder import Transcoder, TranscoderOptions, atranscode, transcode
from streamsig.translate.turn import Turn, translate_request
from streamsig.translate.whole import translate_response

__version__ = "0.3.0"

__all__ = [
    "Decoder",
    "Edit",
    "Encoder",
    "ErrorKind",
    "LimitError",
    "Limits",
    "MalformedError",
    "NoSearchError",
    "Note",
    "NoteCode",
    "ProtocolName",
    "Provider",
    "RepeatableStamps",
    "RequestError",
    "SignatureError",
    "Stamps",
    "StreamsigError",
    "Traits",
    "Transcoder",
    "TranscoderOptions",
    "TruncatedError",
    "Turn",
    "UnsupportedContentError",
    "UpstreamError",
    "Usage",
    "UsageError",
    "Watch",
    "atranscode",
    "error_body",
    "events",
    "inspect_signature",
    "models",
    "signature",
    "traits_of",
    "transcode",
    "translate_request",
    "translate_response",
]
