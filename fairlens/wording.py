"""Small pieces of English that messages, reports and the page share."""


def counted(number: int, noun: str) -> str:
    """Write a number with its noun, such as "1 pair" or "1,200 pairs"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def capitalised(text: str) -> str:
    """Make the first letter a capital. Unlike `str.capitalize`, this keeps the other capitals."""
    return text[:1].upper() + text[1:]
