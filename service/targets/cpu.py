"""LiteRT on a CPU, with XNNPACK and without."""

from service.ir.graph import Op
from service.ir.kinds import Kind
from service.rules import (
    activation,
    broadcast,
    cleanup,
    convolution,
    fold,
    linear,
    movement,
    pack,
    quantization,
    slices,
)
from service.targets.target import Target

SIMPLIFY = [
    cleanup.unused_subgraphs,
    cleanup.duplicate_weights,
    cleanup.dead_code,
    fold.fold_constants,
    cleanup.no_op,
    cleanup.common_subexpression,
    fold.constant_reshape,
    movement.movement_chain,
    pack.pack_of_unpack,
    pack.unpack_of_pack,
    pack.concatenation_of_unpack,
    movement.plain_reshape,
    slices.adjacent_slices,
    broadcast.implicit_broadcast,
    linear.affine_after_linear,
    activation.fuse_activation,
    convolution.pad_into_same,
    convolution.dilated_convolution,
    quantization.quantize_of_dequantize,
]


def _refuses(op: Op) -> str | None:
    if op.kind is Kind.UNKNOWN:
        return "it is newer than the installed LiteRT"
    if op.kind is Kind.CUSTOM:
        flex = op.custom_name.startswith("Flex")
        return "it needs the Flex delegate" if flex else "it is a custom op, which the app must register"
    return None


CPU = Target("cpu", "LiteRT's CPU kernels and XNNPACK.", [SIMPLIFY], _refuses)
