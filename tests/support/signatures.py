"""Made-up signatures in the shapes of real ones."""

import base64
import hashlib

UUID = b"0f8fad5b-d9cb-469f-a165-70867728950e"


def noise(seed, size):
    return hashlib.shake_128(str(seed).encode()).digest(size)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def message(fields):
    return b"".join(field(number, value) for number, value in fields.items() if value is not None)


def b64(data):
    return base64.b64encode(data if isinstance(data, bytes) else data.encode()).decode()


def claude(seed="", channel=None, top=None):
    block = message({1: 11, 2: None, 3: 2, 5: noise(seed, 64)} | (channel or {}))
    container = message({1: block, 2: noise(seed, 12), 3: noise(1, 12), 4: noise(2, 48), 5: noise(3, 20)})
    return b64(message({1: None, 2: container, 3: 1} | (top or {})))


def cais(seed="", channel=None, top=None):
    newest = {1: 16, 6: b"claude-opus-5", 7: 1, 8: b"thinking", 11: UUID}
    return claude(seed, newest | (channel or {}), {1: 2} | (top or {}))


def antigravity(seed=""):
    return b64(claude(seed, {2: 2}))


def gemini(seed=""):
    return b64(field(2, field(1, b"\x01" + noise(seed, 90))))


def vertex(seed=""):
    return b64(field(1, b"\x01" + noise(seed, 60)) + field(1, b"\x01" + noise(0, 40)))


def gpt(seed="", blocks=3):
    return base64.urlsafe_b64encode(b"\x80" + (1_760_000_000).to_bytes(8) + noise(seed, 48 + 16 * blocks)).decode()


def shapeless(seed=""):
    return b64(b"\xff" + noise(seed, 80))


ISSUE = {"claude": claude, "gemini": gemini, "responses": gpt, "chat": shapeless, "interactions": gemini}
