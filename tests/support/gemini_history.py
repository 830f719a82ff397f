"""Pieces of a Gemini request's history."""

import json

from tests.support.signatures import gemini


def call_part(name="f", **fields):
    return {"functionCall": {"name": name}} | fields


def response_part(name="f", **fields):
    return {"functionResponse": {"name": name, "response": {}}} | fields


def history_body(*steps):
    contents = [{"role": "user", "parts": [{"text": "Hi"}]}]
    contents += ({"role": "user" if number % 2 else "model", "parts": parts} for number, parts in enumerate(steps))
    return json.dumps({"contents": contents}).encode()


SIGNED_PART = {"thoughtSignature": gemini()}
MISPLACED_SIGNATURE = {"extra_content": {"google": {"thought_signature": gemini()}}}
