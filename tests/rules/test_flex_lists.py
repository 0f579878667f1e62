import numpy as np
import pytest

from service.rules.lower.flex_lists import flex_list_as_tensor
from tests import flex
from tests.flex import flex_op
from tests.graphs import typed

LIST = typed("variant")


def running_sums(g, batch=2, **of_set_item):
    """A loop like that of a Keras recurrent layer: it reads one list and fills another."""
    x, item = g.input(4, batch, 3), [batch or -1, 3]

    def body(g, turn, total, given, sums):
        total = g.add(total, flex_op(g, "TensorListGetItem", [given, turn, item], total))
        return g.add(turn, 1), total, given, flex_op(g, "TensorListSetItem", [sums, turn, total], LIST, **of_set_item)

    lists = flex_op(g, "TensorListFromTensor", [x, item], LIST), flex_op(g, "TensorListReserve", [item, 4], LIST)
    carried = g.loop(lambda g, turn, *_: [g.less(turn, 4)], body, 0, g.mul(g.gather(x, 0), 0.0), *lists)
    return flex_op(g, "TensorListStack", [carried[3], item], x)


@pytest.mark.parametrize("batch", [2, None])
def test_flex_list_as_tensor(g, batch):
    x = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    flex.translated(flex_list_as_tensor, g.file(running_sums(g, batch)), [x], x.cumsum(0))


def test_a_list_that_may_grow_stays(g, result_of):
    result = result_of(g.file(running_sums(g, resize_if_index_out_of_bounds=True)))
    assert "FlexTensorListSetItem (1x)" in result.cautions[0]
    assert "FlexTensorListGetItem" not in result.cautions[0]


def test_a_list_that_is_an_output_stays(g):
    listed = flex_op(g, "TensorListFromTensor", [g.input(4, 3), [3]], LIST)
    g.assert_stays(flex_list_as_tensor, listed, unlike=running_sums)
