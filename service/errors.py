"""Failures that a caller can act on. The message names the cause and the cure; `slug` is stable."""

from collections.abc import Iterable, Mapping
from typing import Any


class GraphoptError(Exception):
    slug = "error"
    title = "The request failed"


class InvalidModel(GraphoptError):
    slug = "invalid-model"
    title = "The file is not a readable .tflite model"


class InvalidOption(GraphoptError):
    slug = "invalid-option"
    title = "An option is not valid"

    @staticmethod
    def from_validation(failures: Iterable[Mapping[str, Any]]) -> "InvalidOption":
        """From pydantic's list of what failed."""

        def sentence(failure: Mapping[str, Any]) -> str:
            name = next((part for part in reversed(failure["loc"]) if isinstance(part, str)), "options")
            if failure["type"] == "extra_forbidden":
                return f"There is no option {name!r}; /docs lists them."
            return f"{name}: {failure['msg'].removeprefix('Value error, ')}."

        return InvalidOption(" ".join(map(sentence, failures)))


class InvalidSamples(GraphoptError):
    slug = "invalid-samples"
    title = "The samples do not fit the model"


class TooLarge(GraphoptError):
    slug = "too-large"
    title = "The upload is over a limit"


class RequirementNotMet(GraphoptError):
    slug = "requirement-not-met"
    title = "The result does not meet the requirement"


class JobDied(GraphoptError):
    slug = "job-died"
    title = "The model crashed its worker or ran past a limit"


class NotFound(GraphoptError):
    slug = "not-found"
    title = "No such result"


class Unavailable(GraphoptError):
    slug = "unavailable"
    title = "The service cannot reach its storage"
