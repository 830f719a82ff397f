"""Data URLs, in which the OpenAI protocols hold images and files."""


def data_url(media_type: str, data: str) -> str:
    return f"data:{media_type};base64,{data}"


def split_data_url(url: str) -> tuple[str, str] | None:
    """The media type and the base64, or None for any other URL."""
    if not url.startswith("data:"):
        return None
    header, _, data = url.partition(",")
    return (header.removeprefix("data:").partition(";")[0].lower(), data) if header.endswith(";base64") else None
