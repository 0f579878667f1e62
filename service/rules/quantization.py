"""Conversions between quantized and float tensors."""

from service.ir.graph import Op
from service.ir.kinds import Kind
from service.rewrite import Outcome, RuleBuilder, rule


@rule(Kind.QUANTIZE)
def quantize_of_dequantize(op: Op, build: RuleBuilder) -> Outcome:
    """Quantizing a dequantized tensor with its own scale and zero point gives it back."""
    dequantize = op.input.made_by(Kind.DEQUANTIZE)
    return dequantize.input if dequantize is not None and dequantize.input.same_elements(op.output) else None
