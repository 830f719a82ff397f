"""Assemble a whole (not streamed) response from the chunks that `GeminiEncoder` wrote."""

from streamsig.formats.jsonio import JSONObject


def assemble(chunks: list[JSONObject]) -> JSONObject:
    runs: list[list[JSONObject]] = []
    for chunk in chunks:
        (part,) = chunk["candidates"][0]["content"]["parts"]
        if runs and _continues(runs[-1][0], part):
            runs[-1].append(part)
        elif part != {"text": ""} or not runs:
            runs.append([part])
    parts = [run[0] | {"text": "".join(part["text"] for part in run)} if len(run) > 1 else run[0] for run in runs]
    response = chunks[-1]
    response["candidates"][0]["content"]["parts"] = parts
    return response


def _continues(first: JSONObject, part: JSONObject) -> bool:
    is_text = "text" in first and "text" in part
    return is_text and first.get("thought") == part.get("thought") and "thoughtSignature" not in part
