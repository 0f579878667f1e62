"""Reading options, as a URL's query or the command gives them."""

from typing import TypeVar
from urllib.parse import parse_qs

from pydantic import BaseModel, ValidationError

from api_schemas import InspectOptions
from service.errors import InvalidOption

_Options = TypeVar("_Options", bound=BaseModel)


def parse(kind: type[_Options], query: str) -> _Options:
    """A list takes every value given for it; any other option takes the last."""
    lists = {name for name, field in kind.model_fields.items() if isinstance(field.default, list)}
    given = parse_qs(query, keep_blank_values=True)
    try:
        return kind.model_validate({name: values if name in lists else values[-1] for name, values in given.items()})
    except ValidationError as error:
        raise InvalidOption.from_validation(error.errors()) from error


def require_npu_target(options: InspectOptions) -> None:
    if "ethos-u" not in (options.target, *options.devices):
        raise InvalidOption("npu chooses among Ethos-U models. Add target=ethos-u.")
