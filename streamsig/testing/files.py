"""Open a file or folder of recordings, and choose its reader."""

import io
import logging
import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from streamsig import protocols
from streamsig.errors import LimitError, MalformedError
from streamsig.formats.eventstream import is_event_stream
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.testing.archives import GZIP_START, inflate, is_archive, read_archive
from streamsig.testing.lines import Lines
from streamsig.testing.recordings import NotARecordingError, Recording, identify
from streamsig.testing.saved_streams import STATUS_LINE, SavedStreams

log = logging.getLogger("streamsig")

Source: TypeAlias = str | os.PathLike[str] | bytes

_SUFFIXES = (".har", ".json", ".jsonl", ".sse", ".yaml", ".yml", ".txt", ".bin", ".gz")
_STREAM_START = re.compile(rb'\s*(data:|event:|HTTP/|\[\{|\{")')
_BARE_BODY_NAME = re.compile(r"\d{8}T\d{6}\.\d{6}-(\w+)-[0-9a-f]{6}\.(?:sse|json)")  # from `--record` before HAR files


class RecordingFile:
    """Yields the recordings in an open file. Use each one's chunks before you ask for the next."""

    def __init__(self, file: io.BufferedReader, limits: Limits = DEFAULT_LIMITS) -> None:
        self.notes: list[str] = []
        if file.peek(2).startswith(GZIP_START):
            file = io.BufferedReader(io.BytesIO(inflate(read_all(file, limits), "gzip", limits)))
        self._file = file
        self._is_binary = is_event_stream(file.peek(12))
        self.lines = Lines(file, limits)
        start = bytearray()
        for line in () if self._is_binary else self.lines.preview():
            start += line
            if _STREAM_START.match(line):  # a live stream must not wait for more
                break
        self.is_archive = is_archive(bytes(start))

    def __iter__(self) -> Iterator[Recording]:
        limits = self.lines.limits
        if self._is_binary:
            return iter([Recording(chunks=[read_all(self._file, limits)])])
        return iter(
            read_archive(self.lines.rest(), limits) if self.is_archive else SavedStreams(self.lines, self.notes)
        )

    def load(self) -> list[Recording]:
        """Return all the recordings, with their bodies in memory and their protocols identified."""
        recordings, limits, size = [], self.lines.limits, 0
        for recording in self:
            body = bytearray()
            for chunk in recording.chunks:
                body += chunk
                if (size := size + len(chunk)) > limits.max_held_bytes:
                    raise limits.exceeded("max_held_bytes", "the size of the recordings")
            recording.chunks = [bytes(body)]
            if recording.is_success and not (recording.protocol or recording.is_aside):
                try:
                    recording.protocol = identify(recording.chunks, limits)[0]
                except MalformedError:
                    if not is_event_stream(recording.body):  # binary frames are replayed whatever they hold
                        raise
            recordings.append(recording)
        return recordings


def in_memory(data: bytes, limits: Limits = DEFAULT_LIMITS) -> RecordingFile:
    return RecordingFile(io.BufferedReader(io.BytesIO(data)), limits)


def files_in(folder: Path) -> list[Path]:
    """Return a folder's recordings by name, which is the order in which streamsig recorded them."""
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES and path.name[0] != ".")


def load(source: Source, limits: Limits = DEFAULT_LIMITS, *, accepts_any_body: bool = False) -> list[Recording]:
    """Return the recordings in a file, a folder or bytes. Bytes are one exact body unless they have a file's form."""
    if isinstance(source, bytes):
        is_file = STATUS_LINE.match(source) or source.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or is_archive(source)
        return in_memory(source, limits).load() if is_file else [Recording(chunks=[source])]
    path = Path(source)
    if path.is_dir():
        if not (paths := files_in(path)):
            raise NotARecordingError(f"{path}: the folder holds no recording")
        return [recording for one in paths for recording in _load_file(one, limits, accepts_any_body)]
    return _load_file(path, limits, accepts_any_body)


def _load_file(path: Path, limits: Limits, accepts_any_body: bool) -> list[Recording]:
    with path.open("rb") as file:
        if named := _BARE_BODY_NAME.fullmatch(path.name):
            protocol = next((name for name in protocols.NAMES if name == named[1]), None)
            return [Recording(chunks=[read_all(file, limits)], protocol=protocol)]
        try:
            saved = RecordingFile(file, limits)
            try:
                recordings = saved.load()
            except NotARecordingError:
                if saved.is_archive or not accepts_any_body:
                    raise
                file.seek(0)
                return [Recording(chunks=[read_all(file, limits)])]
        except (MalformedError, LimitError) as error:
            raise type(error)(f"{path.name}: {error.message}") from None
    for note in saved.notes:
        log.warning("%r: %s", path.name, note)
    return recordings


def read_all(file: io.BufferedReader, limits: Limits) -> bytes:
    data = bytearray()
    while piece := file.read1():
        data += piece
        if len(data) > limits.max_held_bytes:
            raise limits.exceeded("max_held_bytes", "the file")
    return bytes(data)
