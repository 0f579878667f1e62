"""What a .tflite file holds beyond the IR, kept so that it can be written back."""

from dataclasses import dataclass, field

from service.formats.tflite.packed_files import PackedFiles
from service.formats.tflite.schema import OptionsTable
from service.ir.graph import Op, Value
from service.ir.types import Buffer

_BLOCKWISE = 2


@dataclass(frozen=True)
class BlockScales:
    """Blockwise or multi-axis quantization, whose scales are tensors of the same subgraph."""

    scales: Value | None
    zero_points: Value | None
    block_size: int
    dimensions: tuple[int, ...]


@dataclass(frozen=True)
class StoredQuantization:
    minimum: tuple[float, ...] = ()
    maximum: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    axis: int = 0


@dataclass
class TensorExtras:
    quantization: StoredQuantization | None = None
    details_type: int = 0
    details: BlockScales | bytes | None = None
    sparsity: bytes | None = None
    variants: tuple[bytes, ...] = ()
    external_buffer: int = 0
    has_name: bool = False


def blockwise(scales: Value, block_size: int) -> TensorExtras:
    """The extras of a matrix with a scale for each block of a row."""
    return TensorExtras(StoredQuantization(), _BLOCKWISE, BlockScales(scales, None, block_size, ()))


@dataclass
class OpExtras:
    code: int
    options_table: OptionsTable | None = None
    custom_options: Buffer | None = None
    custom_options_format: int = 0
    custom_options_behind: bool = False
    mutating_inputs: tuple[bool, ...] = ()
    intermediates: tuple[Value, ...] = ()
    debug_index: int = -1


@dataclass
class GraphExtras:
    debug_index: int = -1
    control_edges: list[tuple[Op, Op]] = field(default_factory=list)


@dataclass
class ModelExtras:
    version: int = 3
    description: str = ""
    buffers_behind: bool = False
    metadata_buffers: list[Buffer] = field(default_factory=list)
    external_groups: tuple[bytes, ...] = ()
    external_buffers: tuple[bytes, ...] = ()
    packed_files: PackedFiles | None = None
