"""The scalers, linear models and trees of `ai.onnx.ml`, as scikit-learn and boosting libraries export them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from service.convert.onnx import shaping
from service.convert.onnx.emit import (
    FLOAT,
    INT32,
    INT64,
    absolute,
    add,
    cast,
    equal,
    greater,
    less,
    mul,
    negative,
    op,
    reduced,
    sqrt,
    sub,
    tensor,
    where,
)
from service.convert.onnx.node import Node, translates
from service.convert.onnx.ops.products import dense
from service.convert.onnx.shaping import gather
from service.ir.builder import CannotBuild
from service.ir.graph import Value
from service.ir.kinds import Kind
from service.ir.types import Array

_ML = "ai.onnx.ml."
_IS_TRUE = {"LEQ": (1, 1, 0), "LT": (1, 0, 0), "GTE": (0, 1, 1), "GT": (0, 0, 1), "EQ": (0, 1, 0), "NEQ": (1, 0, 1)}
"""For a feature below its threshold, on it and above it."""
_AGGREGATES = {"SUM": Kind.SUM, "AVERAGE": Kind.MEAN}


def _floats(numbers: Any) -> Value:
    return tensor(np.asarray(numbers, np.float32), FLOAT)


def _rows(node: Node) -> Value:
    x = cast(node.x, FLOAT)
    return x if x.rank == 2 else shaping.unsqueeze(x, [0])


translates(_ML + "Scaler")(lambda node: mul(sub(cast(node.x, FLOAT), _floats(node["offset"])), _floats(node["scale"])))
translates(_ML + "Binarizer")(lambda node: cast(greater(cast(node.x, FLOAT), node["threshold"]), node.x.dtype))


@translates(_ML + "Imputer")
def impute(node: Node) -> Value:
    x, kind = node.x, "float" if node["imputed_value_floats"] else "int64"
    missing = node[f"replaced_value_{kind}"]
    is_known = op(Kind.EQUAL, x, x) if np.isnan(missing) else op(Kind.NOT_EQUAL, x, missing)
    return where(is_known, x, tensor(node[f"imputed_value_{kind}s"], x.dtype))


@translates(_ML + "Normalizer")
def normalize(node: Node) -> Value:
    x = cast(node.x, FLOAT)
    if node["norm"] == "MAX":
        size = reduced(Kind.REDUCE_MAX, x, [x.rank - 1])
    elif node["norm"] == "L1":
        size = reduced(Kind.SUM, absolute(x), [x.rank - 1])
    else:
        size = sqrt(reduced(Kind.SUM, mul(x, x), [x.rank - 1]))
    return op(Kind.DIV, x, where(equal(size, 0), 1, size))


@translates(_ML + "ArrayFeatureExtractor")
def features(node: Node) -> Value:
    x = node.x if node.x.rank > 1 else shaping.unsqueeze(node.x, [0])
    return gather(x, cast(shaping.merged(node.input(1), node.input(1).rank), INT32), -1)


def _transformed(node: Node, scores: Value) -> Value:
    if (name := node["post_transform"]) == "SOFTMAX":
        return op(Kind.SOFTMAX, scores, beta=1.0)
    if name not in ("NONE", "LOGISTIC"):
        raise CannotBuild(f"it has the post_transform {name}")
    return scores if name == "NONE" else op(Kind.LOGISTIC, scores)


def _labels(node: Node, scores: Value) -> Value:
    if not (labels := node["classlabels_ints"] or node["classlabels_int64s"]):
        raise CannotBuild("its labels are strings. Train it on numbers")
    return cast(gather(tensor(labels, INT64), op(Kind.ARG_MAX, scores, 1, dtype=INT32, output_type=INT32), 0), INT64)


def _linear(node: Node, count: int) -> Value:
    return dense(
        _rows(node), _floats(np.reshape(node["coefficients"], (count, -1))), _floats(node["intercepts"] or [0] * count)
    )


translates(_ML + "LinearRegressor")(lambda node: _transformed(node, _linear(node, node["targets"])))


@translates(_ML + "LinearClassifier")
def linear_classifier(node: Node) -> list[Value]:
    if (count := len(node["intercepts"] or ())) < 2:
        raise CannotBuild("it needs a row of coefficients for each class")
    scores = _linear(node, count)
    return [_labels(node, scores), _transformed(node, scores)]


def _listed(node: Node, name: str) -> Array:
    given = node[f"{name}_as_tensor"]
    return np.asarray(node[name] or []) if given is None else np.asarray(given.data)


def _leaves(node: Node, places: dict[tuple[int, int], int]) -> Value:
    """The leaf of each tree for each row. All trees go down one level at a time, and a leaf leads to itself."""
    trees, nexts = node["nodes_treeids"], np.repeat(np.arange(len(places))[:, None], 4, 1)
    missing = node["nodes_missing_value_tracks_true"] or [0] * len(trees)
    for row, (tree, mode) in enumerate(zip(trees, node["nodes_modes"], strict=True)):
        if mode != "LEAF":
            children = [places[tree, node[f"nodes_{side}nodeids"][row]] for side in ("false", "true")]
            nexts[row] = np.take(children, [*_IS_TRUE[mode.removeprefix("BRANCH_")], missing[row] or "NEQ" in mode])
    level = roots = np.unique(trees, return_index=True)[1]
    x, thresholds = _rows(node), _listed(node, "nodes_values")
    starts = shaping.along(mul(shaping.iota(shaping.size(x, 0)), shaping.size(x, 1)), 0, 2)
    at: Value = add(mul(starts, 0), roots)
    flat = shaping.merged(x, 2)
    for _ in trees:
        if np.array_equal(deeper := np.unique(nexts[level]), level):
            return at
        feature = gather(flat, add(starts, gather(tensor(np.maximum(node["nodes_featureids"], 0)), at, 0)), 0)
        threshold = gather(_floats(thresholds), at, 0)
        outcome = add(mul(at, 4), 3)
        for steps, holds in ((3, less), (2, equal), (1, greater)):
            outcome = sub(outcome, mul(cast(holds(feature, threshold), INT32), steps))
        at, level = gather(tensor(nexts.ravel()), outcome, 0), deeper
    raise CannotBuild("its trees have a cycle")


def _tree_scores(node: Node, prefix: str, columns: Sequence[int], count: int) -> Value:
    places = {key: at for at, key in enumerate(zip(node["nodes_treeids"], node["nodes_nodeids"], strict=True))}
    weights = np.zeros((len(places), count))
    leaves = [places[key] for key in zip(node[f"{prefix}_treeids"], node[f"{prefix}_nodeids"], strict=True)]
    np.add.at(weights, (leaves, columns), _listed(node, f"{prefix}_weights"))
    if (aggregate := node["aggregate_function"] or "SUM") not in _AGGREGATES:
        raise CannotBuild(f"it has the aggregate_function {aggregate}")
    scores = reduced(_AGGREGATES[aggregate], gather(_floats(weights), _leaves(node, places), 0), [1], keep_dims=False)
    base = _listed(node, "base_values")
    return op(Kind.ADD, scores, _floats(base[-count:])) if base.size else scores


@translates(_ML + "TreeEnsembleRegressor")
def tree_regressor(node: Node) -> Value:
    return _transformed(node, _tree_scores(node, "target", node["target_ids"], node["n_targets"]))


@translates(_ML + "TreeEnsembleClassifier")
def tree_classifier(node: Node) -> list[Value]:
    """With two classes, the trees may score only one: as a probability if no weight is negative, else as a logit."""
    count, columns = len(node["classlabels_int64s"] or node["classlabels_strings"]), node["class_ids"]
    if count > 2 or len(set(columns)) > 1:
        scores = _tree_scores(node, "class", columns, count)
        return [_labels(node, scores), _transformed(node, scores)]
    score, is_logit = _tree_scores(node, "class", [0] * len(columns), 1), _listed(node, "class_weights").min() < 0
    scores = shaping.concatenate([negative(score) if is_logit else sub(1, score), score], 1)
    return [_labels(node, scores), _transformed(node, scores) if is_logit else scores]
