"""Reading options, as a URL's query or the command gives them."""

from collections.abc import Iterable
from typing import TypeVar
from urllib.parse import parse_qsl

from pydantic import ValidationError

from api_schemas import InspectOptions, OptimizeOptions
from service.errors import InvalidOption

_Options = TypeVar("_Options", bound=InspectOptions)
_LISTS = {name for name, field in OptimizeOptions.model_fields.items() if isinstance(field.default, list)}
_OF_A_LISTING = {"target", "shape", "static", "input_format", "inputs", "outputs"}


def parse(kind: type[_Options], query: str) -> _Options:
    pairs = parse_qsl(query, keep_blank_values=True)
    given: dict[str, object] = {**single_values(pairs)}
    given |= {name: [value for other, value in pairs if other == name] for name in _LISTS & dict(pairs).keys()}
    try:
        options = kind.model_validate(given)
    except ValidationError as error:
        raise InvalidOption.from_validation(error.errors()) from error
    if "npu" in given:
        require_npu_target(options)
    return options


def single_values(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The value of each option that is no list. Raises `InvalidOption` if one is given two."""
    found: dict[str, str] = {}
    for name, value in pairs:
        if name not in _LISTS and found.setdefault(name, value).lower() != value.lower():
            raise InvalidOption(f"{name} is given twice, as {found[name]!r} and as {value!r}. Give it once.")
    return found


def require_npu_target(options: InspectOptions) -> None:
    if "ethos-u" not in (options.target, *options.devices):
        raise InvalidOption("npu chooses among Ethos-U models. Add target=ethos-u.")


def require_listable(options: InspectOptions) -> None:
    """A listing shows the model as it came, so only the options that read it or pin its sizes apply."""
    if idle := sorted(options.model_dump(exclude_defaults=True).keys() - _OF_A_LISTING):
        raise InvalidOption(f"format=text lists the model as it is, so {idle[0]} does not apply. Leave it out.")
