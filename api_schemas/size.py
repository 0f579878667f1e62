"""A number of bytes as people write it, such as 200KB or 1.5GiB."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize

_SIZE = re.compile(r"\s*([0-9]+|[0-9]*\.[0-9]+(?= ?[KMGTP]))( ?[A-Z]+)?\s*", re.IGNORECASE)
_GROUPED = re.compile(r"\s*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]*")


def unambiguous(given: Any) -> Any:
    """1.500 is one and a half in some countries, and fifteen hundred in others."""
    if isinstance(given, str) and _GROUPED.fullmatch(given):
        raise ValueError(f"{given!r} can be read in two ways. Write it without a separator for thousands")
    return given


def _whole(given: Any) -> Any:
    """pydantic reads the start of the text, so 1,5GB would be one byte."""
    if isinstance(given, str) and not _SIZE.fullmatch(given):
        raise ValueError(f"{given!r} should be a number and a unit, such as 512KiB or 1.5GB")
    return unambiguous(given)


Size = Annotated[ByteSize, BeforeValidator(_whole)]
