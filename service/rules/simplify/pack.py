"""Taking a tensor apart and putting it together again."""

from service.ir.graph import Op
from service.ir.kinds import Kind
from service.rewrite import Outcome, Refusal, RuleBuilder, rule


@rule(Kind.PACK)
def pack_of_unpack(pack: Op, build: RuleBuilder) -> Outcome:
    """Packing every slice of an UNPACK, in order, gives its input back, transposed if the axes differ."""
    unpack = pack.inputs[0].made_by(Kind.UNPACK)
    if unpack is None or set(pack.inputs) != set(unpack.outputs):
        return None
    if pack.inputs != unpack.outputs:
        return Refusal("the slices are packed in another order")
    order = [axis for axis in range(unpack.input.rank) if axis != unpack.axis]
    order.insert(pack.axis, unpack.axis)
    return build.transpose(unpack.input, order)


@rule(Kind.UNPACK)
def unpack_of_pack(unpack: Op, build: RuleBuilder) -> Outcome:
    """Unpacking a PACK on its own axis gives its operands back."""
    pack = unpack.input.made_by(Kind.PACK)
    if pack is None:
        return None
    return pack.inputs if pack.axis == unpack.axis else Refusal("it is unpacked on another axis")


@rule(Kind.CONCATENATION)
def concatenation_of_unpack(concatenation: Op, build: RuleBuilder) -> Outcome:
    """Concatenating every slice of an UNPACK, in order and on the same axis, is a reshape of its input."""
    unpack = concatenation.inputs[0].made_by(Kind.UNPACK)
    if unpack is None or concatenation.inputs != unpack.outputs:
        return None
    if concatenation.axis != unpack.axis:
        return Refusal("the slices are joined on another axis")
    return build.reshape(unpack.input, concatenation.output.shape)
