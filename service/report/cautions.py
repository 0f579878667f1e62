"""What would stop a careful engineer from shipping a result, although no comparison failed."""

import textwrap
from collections import Counter
from collections.abc import Iterator

from api_schemas import Result
from service.engine.build import Candidate
from service.engine.request import Request
from service.engine.source import Source
from service.formats.tflite.custom_options import FLEX
from service.ir import dims
from service.ir.text import printable
from service.report import quantization, verification
from service.runtimes.timing import Speed
from service.targets import gpu
from service.targets.cpu import CPU

_LONGEST_CAUSE = 120


def add(result: Result, request: Request, source: Source, candidate: Candidate) -> None:
    """Put the cautions at the head of the warnings. Call this after the request's last native run."""
    result.reproducible = not request.runner.limits_hit
    # Fixed shapes are what an accelerator and `static` are asked for, so there a lost batch is no surprise.
    lost_batch = list(_lost_batch(candidate))
    result.cautions = [
        *_quantizing(request, candidate),
        *_placeholders(source),
        *_flex(candidate),
        *_never_ran(result, candidate),
        *_conversion(result),
        *(() if request.is_static else lost_batch),
        *_noise(candidate),
        *_fp16(result),
        *_classic(result),
        *_limits(request),
    ]
    on_a_gpu = _miscomputed_on_a_gpu(source, candidate) if request.target is CPU else ()
    result.warnings = list(dict.fromkeys([*result.cautions, *result.warnings, *lost_batch, *on_a_gpu]))


def _quantizing(request: Request, candidate: Candidate) -> Iterator[str]:
    if candidate.quantization:
        speed = candidate.speed if isinstance(candidate.speed, Speed) and not request.target.is_accelerator else None
        yield from quantization.cautions(candidate.quantization, request.options, speed)


def _conversion(result: Result) -> Iterator[str]:
    """The tfl dialect is a .tflite model as text, so nothing is converted."""
    conversion = result.conversion
    if conversion and not conversion.compared and conversion.input_format != "tfl" and result.options.verify:
        yield conversion.sentence


def _never_ran(result: Result, candidate: Candidate) -> Iterator[str]:
    if result.conversion and result.conversion.compared and not (result.interface_changes or result.options.reround):
        return
    checks = [revision.check for revision in candidate.revisions if revision.check and revision.is_change]
    if checks and not any(check.of_outputs for check in checks) and not candidate.quantization:
        obstacle = next((each for check in checks for each in check.obstacles), "")
        cause = f" ({textwrap.shorten(obstacle.partition(': ')[2].rstrip('.'), _LONGEST_CAUSE)})" if obstacle else ""
        yield f"The model never ran whole here{cause}. Its outputs were not compared, so try it in your app."


def _placeholders(source: Source) -> Iterator[str]:
    """Converters store 1 for a size that they do not know. That suits a batch, and hardly any other dimension."""
    given, pinned = source.unpinned, {value.id for value in source.pinned}
    for graph, value in ((entry, each) for entry in given.entries() for each in entry.inputs if each.id in pinned):
        names, sizes = given.input_names(graph, value), dims.example(value.shape)
        is_chosen = any(name in source.shapes for name in ("", *names))
        if not is_chosen and any(size == 1 != dim for size, dim in zip(sizes[1:], value.shape[1:], strict=True)):
            name, shown = printable(names[0]), "x".join(map(str, sizes))
            yield (
                f"The input {name!r} was pinned to {shown}, which is only a placeholder in the file. "
                f"Give its real size with shape={name}:{dims.shape_text(value.shape)[1:-1].replace(',', 'x')}."
            )


def _flex(candidate: Candidate) -> Iterator[str]:
    counts = Counter(op.custom_name for op in candidate.model.custom_ops() if op.custom_name.startswith(FLEX))
    reasons = {miss.op.custom_name: f"; {miss.reason}" for miss in candidate.near_misses}
    if counts:
        listed = ", ".join(f"{printable(name)} ({count}x{reasons.get(name, '')})" for name, count in counts.items())
        yield f"The model still needs the Flex library, for {listed}."


def _lost_batch(candidate: Candidate) -> Iterator[str]:
    checks = (revision.check for revision in candidate.revisions if revision.check)
    if lost := next(filter(None, (check.lost_batch for check in checks)), None):
        yield f"The input can be resized to a batch of 2, and the result cannot: {lost.rstrip('.')}."


def _noise(candidate: Candidate) -> Iterator[str]:
    if noisy := [each for each in verification.of_outputs(candidate) if each.is_noisy]:
        clause = verification.noise_clause(max(noisy, key=lambda each: each.error))
        yield f"The model is too noisy to check well at its outputs: {clause}. Try the result on your own data."


def _fp16(result: Result) -> Iterator[str]:
    half = result.accelerator and result.accelerator.fp16
    if half and half.failure:
        yield f"There are no numbers from fp16, the accelerator's default precision: {half.failure.rstrip('.')}."
    elif half and half.holds is False and (half.overflows or (result.accelerator and result.accelerator.tolerance)):
        size = "is not finite" if half.largest_error is None else f"is off by {half.largest_error:.2g}"
        cause = ", and numbers overflow" * bool(half.overflows)
        yield f"In fp16, the GPU's default, an output {size}{cause}. Have the app ask for float32, or try real inputs."


def _classic(result: Result) -> Iterator[str]:
    classic = result.accelerator and result.accelerator.classic
    if classic and classic.verdict in ("wrong", "fails") and result.options.gpu_backend != "accelerator":
        yield classic.sentence


def _miscomputed_on_a_gpu(source: Source, candidate: Candidate) -> Iterator[str]:
    """Apps hand CPU results to GPUs too. A fault that the caller's model had no less often is not of our making."""
    before, after = (
        Counter(reason for op in model.ops() for reason in gpu.miscomputations(op))
        for model in (source.model, candidate.model)
    )
    if added := after - before:
        yield f"For a GPU use target=gpu. Rewrites for the CPU added forms that go wrong there: {'; '.join(added)}."


def _limits(request: Request) -> Iterator[str]:
    causes = {f"on {run.tool} {run.failure.reason}": None for run in request.runner.limits_hit if run.failure}
    if causes:
        yield f"A limit on time or memory shaped this result, so it is not cached: {'; '.join(causes)}."
