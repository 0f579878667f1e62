"""A TensorFlow graph is a program. These checks read it before anything runs."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from service.errors import UnsafeGraph

# Stateful ops are refused, except for these, whose state is the graph's own memory.
_CONTAINED = re.compile(
    r"VarHandleOp|VarIsInitializedOp|Variable(V2|Shape)?|IsVariableInitialized|ReadVariableOp|DisableCopyOnRead"
    r"|Assign(Add|Sub)?VariableOp|DestroyResourceOp|Resource(Gather|Scatter|Apply|SparseApply|StridedSliceAssign)\w*"
    r"|StatefulPartitionedCall|If|While|Case|Assert|CheckNumerics(V2)?|XlaCallModule|TensorArray\w*|Stack\w*V2"
    r"|Random(Uniform|UniformInt|StandardNormal|Shuffle)|TruncatedNormal|Multinomial|RngReadAndSkip|Empty"
    r"|(Mutable|MutableDense)?HashTable(OfTensors)?(V2)?|LookupTable\w+|InitializeTable(V2)?"
)
# These reach outside, and TensorFlow does not mark them all as stateful.
_REACHING = re.compile(
    r"_.*|.*(File|PyFunc|Dataset|Iterator|Reader|Rpc|Vocab|Remap|Proto|CustomCall|Summary|Checkpoint).*"
    r"|Debug(Identity|Nan|Numeric).*|ImmutableConst|Abort|Print.*|(Save|Restore)(Slices?|V2)?|RemoteCall|Send|Recv"
)
_SAVER = ("SaveV2", "RestoreV2", "MergeV2Checkpoints", "ShardedFilename")
_RUN_ON_LOADING = ("saved_model_main_op", "legacy_init_op", "table_initializer")
_MOST_NAMED = 10


def _refuse(found: Iterable[str]) -> None:
    if named := list(dict.fromkeys(found))[:_MOST_NAMED]:
        raise UnsafeGraph(
            f"The graph has ops that may touch files, the network or Python: {', '.join(named)}. Nothing was run. "
            "Export it without them."
        )


def _called(attributes: Any) -> Iterator[str]:
    for function in (function for each in attributes.values() for function in (each.func, *each.list.func)):
        yield function.name
        yield from _called(function.attr)


def needed_nodes(graph: Any, roots: Iterable[str]) -> dict[str, Any]:
    by_name = {node.name: node for node in graph.node}
    found, wanted = {}, list(roots)
    while wanted:
        if (node := by_name.pop(wanted.pop().lstrip("^").partition(":")[0], None)) is not None:
            found[node.name] = node
            wanted += node.input
    return found


def _reachable(graph: Any, roots: Iterable[str], functions: Iterable[str] = ()) -> list[Any]:
    """The nodes that the roots need, and all nodes of the functions that any of them names."""
    library = {function.signature.name: function for function in graph.library.function}
    if len({node.name for node in graph.node}) < len(graph.node) or len(library) < len(graph.library.function):
        raise UnsafeGraph("The graph has two nodes or functions of one name, so it cannot be checked. Nothing was run.")
    gradients = {each.function_name: each.gradient_func for each in graph.library.gradient}
    found = list(needed_nodes(graph, roots).values())
    calls = [*functions, *(name for node in found for name in (node.op, *_called(node.attr)))]
    while calls:
        if (function := library.pop(name := calls.pop(), None)) is not None:
            found += function.node_def
            calls += (each for node in function.node_def for each in (node.op, *_called(node.attr)))
            calls += [*_called(function.attr), gradients.get(name, "")]
    return found


def _all_nodes(graph: Any) -> list[Any]:
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def _unsafe(graph: Any, nodes: Iterable[Any], allowed: Iterable[str] = ()) -> Iterator[str]:
    from tensorflow.python.framework import op_def_registry

    functions = {function.signature.name for function in graph.library.function}
    for node in (node for node in nodes if node.op not in allowed):
        known = op_def_registry.get(node.op)
        if known is None:
            is_safe = node.op in functions
        else:
            is_safe = not _REACHING.fullmatch(node.op) and (
                not known.is_stateful or bool(_CONTAINED.fullmatch(node.op))
            )
        if not is_safe:
            yield f"{node.op} ({node.name!r}{'' if known else ', unknown to TensorFlow'})"


def check_graph(graph: Any) -> None:
    _refuse(_unsafe(graph, _all_nodes(graph), _SAVER))
    _refuse(_unsafe(graph, _reachable(graph, (node.name for node in graph.node))))


def check_saved_model(saved: Any) -> None:
    """Every SavedModel has a saver. Only TensorFlow 1's is run, and it may only restore from the file it is given."""
    for meta in saved.meta_graphs:
        graph, saver = meta.graph_def, meta.saver_def
        _refuse(_unsafe(graph, _all_nodes(graph), _SAVER))
        tensors = [info for each in meta.signature_def.values() for info in each.outputs.values()]
        roots = [name for info in tensors for name in _tensor_names(info)]
        roots += (
            name
            for key in _RUN_ON_LOADING
            if key in meta.collection_def
            for name in meta.collection_def[key].node_list.value
        )
        objects = meta.object_graph_def
        _refuse(_unsafe(graph, _reachable(graph, roots, [*objects.concrete_functions, *_traced(objects)])))
        if len(saved.meta_graphs) > 1 or not meta.HasField("object_graph_def"):
            given = saver.filename_tensor_name.partition(":")[0]
            restoring = _reachable(graph, [saver.restore_op_name])
            own = [node for node in graph.node if node.op == "RestoreV2" and node.input[0].partition(":")[0] == given]
            _refuse(_unsafe(graph, (node for node in restoring if node not in own)))
        for asset in _assets(meta):
            if asset.filename.startswith(("/", "\\")) or ".." in asset.filename or ":" in asset.filename:
                raise UnsafeGraph(
                    f"The SavedModel's asset {asset.filename!r} lies outside its folder. Nothing was run."
                )


def _tensor_names(info: Any) -> list[str]:
    sparse = info.coo_sparse
    parts = [name for part in info.composite_tensor.components for name in _tensor_names(part)]
    return [info.name, sparse.values_tensor_name, sparse.indices_tensor_name, sparse.dense_shape_tensor_name, *parts]


def _traced(objects: Any) -> Iterator[str]:
    for node in objects.nodes:
        yield from (*node.function.concrete_functions, node.bare_concrete_function.concrete_function_name)


def _assets(meta: Any) -> Iterator[Any]:
    from tensorflow.python.saved_model import loader_impl

    yield from meta.asset_file_def
    if loader_impl.constants.ASSETS_KEY in meta.collection_def:
        for packed in meta.collection_def[loader_impl.constants.ASSETS_KEY].any_list.value:
            yield loader_impl.meta_graph_pb2.AssetFileDef.FromString(packed.value)


def check_mlir(ops: Iterable[str]) -> None:
    """Passes run no graph, but folding constants runs the kernels of ops that have no declared effects."""
    names = (op.removeprefix("tf.") for op in ops if op.startswith("tf."))
    _refuse(name for name in names if _REACHING.fullmatch(name.removeprefix("_")))
