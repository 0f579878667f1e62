"""Failures that a caller can act on. The message names the cause and the cure; `slug` is stable."""

import errno
from collections.abc import Iterable, Mapping
from typing import Any

from api_schemas import Problem

PROBLEM_PREFIX = "urn:graphopt:problem:"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
"""These errors of the system say that a disk takes no more, and nothing about a model."""


class GraphoptError(Exception):
    slug = "error"
    title = "The request failed"
    status = 422
    example = ""

    def problem(self) -> Problem:
        detail = str(self).encode(errors="backslashreplace").decode()
        return Problem(type=PROBLEM_PREFIX + self.slug, title=self.title, status=self.status, detail=detail)


class InvalidModel(GraphoptError):
    slug = "invalid-model"
    title = "The file is not a readable model"
    example = "The file is a Git LFS pointer, not the model that it points to. Run `git lfs pull`."


class InvalidOption(GraphoptError):
    slug = "invalid-option"
    title = "An option is not valid"
    example = "There is no target 'gpus'. Did you mean 'gpu'?"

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
    example = "The input 'image' takes float32[1,96,96,3]; its samples are float32[8,64,64,3]."


class CannotConvert(GraphoptError):
    slug = "cannot-convert"
    title = "The graph has no faithful form in the other format"
    example = "LiteRT has no form of stablehlo.cholesky (line 3)."


class UnsafeGraph(GraphoptError):
    slug = "unsafe-graph"
    title = "The graph could reach outside itself"
    example = "The graph has ops that may touch files, the network or Python: ReadFile ('load'). Nothing was run."


class CannotMeasure(GraphoptError):
    slug = "cannot-measure"
    title = "The result cannot be run on a device"
    example = "Only a .tflite result can be measured, and this is a .mlir."


class InvalidProfile(GraphoptError):
    slug = "invalid-profile"
    title = "The device profile is not valid"
    example = "The profile lists the op 'CONV2D', which LiteRT does not have. Did you mean 'CONV_2D'?"


class MissingExtra(GraphoptError):
    slug = "missing-extra"
    title = "An optional part of graphopt is not installed"
    example = "format=mlir needs the extra `mlir`. Install it where graphopt runs, and restart any server."


class BadRequest(GraphoptError):
    slug = "bad-request"
    title = "The request's body is malformed or broke off"
    example = "The upload broke off."
    status = 400


class UploadStalled(GraphoptError):
    slug = "upload-stalled"
    title = "The upload stopped arriving"
    example = "The upload brought less than 1 KiB in 60 s. Send it again."
    status = 408


class UnsupportedEncoding(GraphoptError):
    slug = "unsupported-encoding"
    title = "The body is compressed in a way that the service does not read"
    example = "The body's Content-Encoding is 'br'. Send it as it is, or with gzip."
    status = 415


class TooLarge(GraphoptError):
    slug = "too-large"
    title = "The upload is over a limit"
    example = "The upload is over 2,147,483,648 bytes. The operator can raise GRAPHOPT_MAX_UPLOAD_BYTES."
    status = 413


class RequirementNotMet(GraphoptError):
    slug = "requirement-not-met"
    title = "The result does not meet the requirement"
    example = "require=full is not met. The GPU accelerator refuses 1 of 70 ops (CAST)."


class JobDied(GraphoptError):
    slug = "job-died"
    title = "The model crashed its worker or ran past a limit"
    example = "The job ran past 900 s. The operator can raise GRAPHOPT_JOB_SECONDS."


class Cancelled(GraphoptError):
    slug = "cancelled"
    title = "The job was cancelled"
    example = "The job was cancelled. Post the model again to start another."
    status = 409


class NotFinished(GraphoptError):
    slug = "not-finished"
    title = "The job has not ended yet"
    example = "The job is running."
    status = 409


class NotFound(GraphoptError):
    slug = "not-found"
    title = "No such result or job"
    example = "No job has that id. GET /v1/jobs lists yours."
    status = 404


class UploadNeeded(GraphoptError):
    slug = "upload-needed"
    title = "The service does not hold a file with that hash"
    example = "The service has no file 'model' of yours with that hash. Send the file itself."
    status = 404


class Unauthorized(GraphoptError):
    slug = "unauthorized"
    title = "The API key or the signature is missing or wrong"
    example = "This server needs an API key. Send the header `Authorization: Bearer KEY`."
    status = 401


class Forbidden(GraphoptError):
    slug = "forbidden"
    title = "This API key may not do that"
    example = "Only a key in GRAPHOPT_OPERATOR_KEYS may cancel a registry's job."
    status = 403


class OriginNotAllowed(GraphoptError):
    slug = "origin-not-allowed"
    title = "The operator has not allowed that origin"
    example = "https://models.example is not in GRAPHOPT_ALLOWED_ORIGINS."
    status = 403


class HostNotAllowed(GraphoptError):
    slug = "host-not-allowed"
    title = "The server does not answer to that name"
    example = "This server does not answer to 'models.example'. Add it to GRAPHOPT_ALLOWED_HOSTS."
    status = 403


class CrossSite(GraphoptError):
    slug = "cross-site"
    title = "A page of another site may not use this server"
    example = "A page of another site sent this request."
    status = 403


class RegistryRefused(GraphoptError):
    slug = "registry-refused"
    title = "The registry refused a request"


class Bug(GraphoptError):
    slug = "internal"
    title = "Internal Server Error"
    status = 500

    def __init__(self, message: str = "This is a bug in graphopt. The server's log has it.") -> None:
        super().__init__(message)


class Unavailable(GraphoptError):
    """The same request may succeed after `seconds`."""

    slug = "unavailable"
    title = "The service cannot reach Redis, its storage or a registry"
    example = "Redis does not answer."
    status = 503

    def __init__(self, message: str, seconds: int = 2) -> None:
        super().__init__(message)
        self.seconds = seconds


class QueueFull(Unavailable):
    slug = "queue-full"
    title = "Too many jobs are waiting"
    example = "1,000 jobs are waiting. Try again later."


class RateLimited(Unavailable):
    slug = "rate-limited"
    title = "This API key has made too many requests"
    example = "A key may make 6000 per 1 minute. Try again in 12 s."
    status = 429
