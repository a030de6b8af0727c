"""Hides the keys that a user's exception may quote, alone or in a URL."""

import re

KEY = re.compile(r"(?<=://)[^\s/@]+(?=@)|\b(?:sk|hf|gh[op])[-_][\w-]{8,}")
"""What can hardly be anything else."""
_LIKE_A_KEY = re.compile(rf"(?<=\?)\w+=[^\s'\"]+|{KEY.pattern}|\b[A-Za-z0-9]{{32,}}")


def without_keys(text: str) -> str:
    return _LIKE_A_KEY.sub("[hidden]", text)
