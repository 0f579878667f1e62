"""The kinds of values that settings have. What is plain is read, and what could be misread is refused.

No message repeats a value that may be a secret.
"""

import base64
import re
from pathlib import Path
from typing import Annotated, Any

import limits
from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, SecretStr
from pydantic_settings import NoDecode

from api_schemas.size import unambiguous

PATH_PREFIX = r"(/[A-Za-z0-9_~-][A-Za-z0-9_.~-]*)*/?"


def bare(given: str) -> str:
    """Docker's files of variables keep the quotes, comments and line ends that a shell would drop."""
    text = given.strip()
    if quoted := re.fullmatch(r"""(["'])([^"']*)\1""", text):
        text = quoted[2].strip()
    if re.search(r"(^|[\s,])#", text):
        raise ValueError("it has a comment. Put that on a line of its own")
    if re.search(r"(^|[\s,])\$[{(A-Z]|^%\w+%", text):
        raise ValueError("it names a variable that nothing has expanded. Give the value itself")
    return text


def _entries(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    entries = [entry.strip() for entry in re.split("[,\n]", given) if entry.strip()]
    if not entries:
        raise ValueError("it has no entries. Give one, or unset it")
    if given.startswith("[") or any(re.search(r"""[^!-~]|["';]""", entry) for entry in entries):
        raise ValueError("separate the entries with commas. None may hold a space, a quote, ; or anything but ASCII")
    return entries


def _folder(given: Path) -> Path:
    try:
        return given.expanduser()
    except RuntimeError as error:
        raise ValueError(f"{given.parts[0]} is nobody's home folder") from error


def _host(given: str) -> str:
    if not re.fullmatch(r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*", given.lower()):
        raise ValueError(f"{given!r} should be a name without scheme or port, such as graphopt.example or *.example")
    return given.lower()


def _origin(url: HttpUrl) -> HttpUrl:
    if url.path != "/" or url.query or url.username or "*" in str(url):
        raise ValueError("an origin is a scheme, a host and a port, such as https://models.example:8443")
    return url


def _rate(given: str) -> str:
    """`limits` takes a comma or a semicolon to begin a second rate, and would keep only the first."""
    if re.search("[,;|]", given) or limits.parse(given).amount < 1:
        raise ValueError("it should be one rate above 0, such as 6000/minute")
    return given


def _webhook_secret(given: SecretStr) -> SecretStr:
    try:
        long_enough = len(base64.b64decode(given.get_secret_value().removeprefix("whsec_"), validate=True)) >= 16
    except ValueError:
        long_enough = False
    if not long_enough:
        raise ValueError("it should be 16 bytes or more in base64, such as `openssl rand -base64 32` prints")
    return given


Count = Annotated[int, Field(gt=0), BeforeValidator(unambiguous)]
Seconds = Annotated[float, Field(ge=0), BeforeValidator(unambiguous)]
PositiveSeconds = Annotated[Seconds, Field(gt=0)]
Folder = Annotated[Path, AfterValidator(_folder)]
Rate = Annotated[str, AfterValidator(_rate)]
WebhookSecret = Annotated[SecretStr, AfterValidator(_webhook_secret)]
Words = Annotated[list[str], NoDecode, BeforeValidator(_entries)]
Keys = Annotated[list[SecretStr], NoDecode, BeforeValidator(_entries)]
Hosts = Annotated[list[Annotated[str, AfterValidator(_host)]], NoDecode, BeforeValidator(_entries)]
Origins = Annotated[list[Annotated[HttpUrl, AfterValidator(_origin)]], NoDecode, BeforeValidator(_entries)]
