"""Spans of time for people to read."""

_UNITS = (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))


def format_age(seconds: float) -> str:
    """The two largest units, such as `3d 4h` or `45s`."""
    rest = int(seconds)
    parts: list[str] = []
    for unit, size in _UNITS:
        amount, rest = divmod(rest, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return " ".join(parts[:2]).strip() or "0s"
