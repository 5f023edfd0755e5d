"""Wording that messages all over the program share."""


def count(n: int, noun: str) -> str:
    return f"{n} {noun}{'' if n == 1 else 's'}"


def printable(text: str) -> str:
    """Escape newlines and terminal codes, which a task or a path may hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
