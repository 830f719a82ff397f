"""Valid input for each target to start from."""

import base64
import json

from streamsig import translate_request
from streamsig.protocols import NAMES
from tests.support import signatures
from tests.support.event_stream import chunk, exception
from tests.support.reading import FOLDER
from tests.support.requests import RICH
from tests.support.streams import MODELS, Say, Think, Use, whole


def seeds(target):
    kind, _, protocol = target.partition("-")
    if kind == "envelope":
        issuers = signatures.claude, signatures.cais, signatures.gemini, signatures.vertex, signatures.gpt
        return [base64.urlsafe_b64decode(issue()) for issue in issuers] + [b'streamsig:[["claude:EqoB","text"]]']
    if kind == "eventstream":
        frames = [exception("throttlingException", "Slow down."), chunk(b'{"type": "ping"}')]
        halves = [frame[12:-4].replace(b"{", b"\xff{", 1) for frame in frames]
        return [(FOLDER / "bedrock-thinking-tools.bin").read_bytes(), *frames, *halves]
    if kind in ("request", "mend"):
        signed = (FOLDER / "claude-request.json").read_bytes()
        bodies = [("claude", signed), *((name, json.dumps(RICH[name]).encode()) for name in NAMES)]
        return [
            translate_request(body, client=name, upstream=protocol, model=MODELS[protocol]).body
            for name, body in bodies
        ]
    streams = [path.read_bytes() for path in sorted(FOLDER.glob(f"{protocol or '*'}/*"))]
    blocks = [Think("Hm.", signatures.shapeless()), Say("Yes."), Use("call_1", "f", {"a": 1})]
    return streams + ([json.dumps(whole(protocol, blocks)).encode()] if protocol else [])
