"""Data URLs and media types."""

_TYPES = {
    **{ending: f"image/{ending}" for ending in ("png", "jpeg", "gif", "webp", "heic")},
    "jpg": "image/jpeg",
    "pdf": "application/pdf",
    "txt": "text/plain",
    "md": "text/markdown",
    "csv": "text/csv",
    "mp3": "audio/mpeg",
    "wav": "audio/wav",
    "mp4": "video/mp4",
}


def data_url(media_type: str, data: str) -> str:
    return f"data:{media_type};base64,{data}"


def split_data_url(url: str) -> tuple[str, str] | None:
    """Return the media type and the data of a base64 data URL, or None for any other URL."""
    if not url.startswith("data:"):
        return None
    header, _, data = url.partition(",")
    return (header.removeprefix("data:").partition(";")[0].lower(), data) if header.endswith(";base64") else None


def guess_media_type(url: str, usual_type: str) -> str:
    """Guess from the file extension. `mimetypes` is not used because its answers differ between machines."""
    ending = url.partition("?")[0].partition("#")[0].rpartition(".")[2].lower()
    guess = _TYPES.get(ending, usual_type)
    return usual_type if usual_type.startswith("image/") and not guess.startswith("image/") else guess
