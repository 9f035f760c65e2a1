"""Figures and users' text, made fit for people to read."""


def printable(text: object) -> str:
    """Escape control characters, so that a name can neither move the cursor nor break a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 1024:
            return f"{count:.0f} {unit}" if unit == "B" or abs(count) >= 100 else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def format_seconds(seconds: float) -> str:
    size = abs(seconds)
    if size == 0:
        return "0 s"
    if size < 0.001:
        return f"{seconds * 1e6:.0f} us"
    if size < 1:
        return f"{seconds * 1e3:.{1 if size < 0.1 else 0}f} ms"
    if size < 120:
        return f"{seconds:.1f} s"
    if size < 7200:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h" if size < 172_800 else f"{seconds / 86_400:.1f} days"


def module_name(path: str, class_name: str = "") -> str:
    """A number alone says nothing, so it gets its class."""
    return f"{path} ({class_name})" if class_name and path.rpartition(".")[2].isdecimal() else path or "(model)"
