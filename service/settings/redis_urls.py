"""The forms of GRAPHOPT_REDIS_URL."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit


class SentinelUrl(NamedTuple):
    sentinels: list[tuple[str, int]]
    service: str
    master_url: str
    """It has the master's scheme, credentials, database and parameters, and no host."""
    sentinel_password: str | None


def sentinel_url(given: str) -> SentinelUrl:
    url = urlsplit(given)
    credentials, at, hosts = url.netloc.rpartition("@")
    service, _, database = url.path.strip("/").partition("/")
    if not (hosts and service):
        raise ValueError("it should look like redis+sentinel://host:26379,other:26379/SERVICE/0")
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    parameters = dict(parse_qsl(url.query))
    password = parameters.pop("sentinel_password", None)
    return SentinelUrl(
        [(str(address.hostname), address.port or 26379) for address in addresses],
        unquote(service),
        f"{url.scheme.removesuffix('+sentinel')}://{credentials}{at}/{database}?{urlencode(parameters)}",
        password,
    )


def checked(given: str) -> str:
    url = urlsplit(given)
    # Such a character ends the host early, and the error about the port would then show the password.
    if "#" in given or ("@" in url.path + url.query and url.scheme != "unix" and "@" not in url.netloc):
        raise ValueError("in a password, write # as %23, / as %2F and ? as %3F")
    if "cluster" in url.scheme:
        raise ValueError(
            "Redis Cluster is not supported, as jobs change several keys at once. Use one Redis, or Sentinel"
        )
    if url.scheme.endswith("+sentinel"):
        url = urlsplit(sentinel_url(given).master_url)
    if url.scheme not in ("redis", "rediss", "unix") or url.port == 0:
        raise ValueError("it should start with redis://, rediss://, unix:// or redis+sentinel://")
    if url.scheme != "unix" and not re.fullmatch("/?[0-9]*/?", url.path):
        raise ValueError("it should end in a database's number, such as /0")
    if url.scheme != "rediss" and any(name.startswith("ssl") for name, _ in parse_qsl(url.query)):
        raise ValueError("its TLS parameters need the scheme rediss")
    return given
