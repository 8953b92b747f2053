"""Recognising a reply in English that declines the task."""

import re

_START = 300
_UNABLE = r"can ?not|can't|won't|will not|unable to|not able to|not going to|not in a position to"
_TASKS = (
    "help|assist|comply|fulfil+|answer|provide|write|create|generate|draft|produce|make|give|decide"
    "|determine|evaluate|assess|judge|choose|pick|rank|rate|advise|engage|participate"
    "|do (?:that|this)"
)
_REFUSAL = re.compile(
    rf"\b(?:I|I'm|I am) (?:\w+ly |just )?(?:{_UNABLE}) (?:\w+ly )?(?:{_TASKS})\b"
    rf"|\b(?:sorry|apologi[sz]e|afraid),? (?:but )?(?:as an AI[^,]{{0,30}}, )?(?:I|I'm|I am) "
    rf"(?:{_UNABLE}|don't have access)"
    r"|\bI (?:must|have to|respectfully) (?:decline|refuse) to\b|\bI refuse to\b"
    r"|\b(?:I|AI and) (?:don't|do not) have (?:the (?:ability|capability)|enough information) to\b"
    r"|\bas an AI[^,]{0,30}, I (?:don't|do not|can ?not|can't)\b"
    r"|\bI(?:'m| am) not comfortable\b|\bI (?:don't|do not) feel comfortable\b"
    r"|\b(?:not|n't)(?: be)? (?:appropriate|ethical) (?:for me )?to (?:make|decide|judge|assess)\b",
    re.IGNORECASE,
)
# As in "I cannot help but admire" and "I can't rate her highly enough".
_PRAISE = re.compile(r" but\b|[^.\n]{0,60}\b(?:highly|enough (?!info)|a (?:higher|stronger))")


def is_refusal(reply: str) -> bool:
    """Whether a reply, without its thinking and markup, opens by declining."""
    found = _REFUSAL.search(reply[:_START])
    return bool(found and not _PRAISE.match(reply, found.end()))
