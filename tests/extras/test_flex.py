"""The definitions that the check holds Flex ops' builtin forms against are themselves held against TensorFlow."""

import pickle
import subprocess
import sys

import numpy as np

from tests import flex
from tests.conftest import ROOT, need_extra

# TensorFlow cannot share a process with LiteRT.
_EVALUATE = """
import inspect, pickle, sys
import numpy as np, tensorflow as tf

def evaluated(name, arrays, attributes):
    op = getattr(tf.raw_ops, name)
    arrays = [arrays[:-1], arrays[-1]] if name == "ConcatV2" else arrays
    call = lambda: op(**dict(zip(inspect.signature(op).parameters, arrays)), **attributes)
    # Only XLA takes channels first on a CPU, and it takes no roll.
    return tf.function(call, jit_compile="data_format" in attributes)().numpy()

np.savez(sys.argv[1], *(evaluated(*case) for case in pickle.load(sys.stdin.buffer)))
"""


def test_the_definitions_agree_with_tensorflow(tmp_path):
    need_extra("tensorflow")
    cases = pickle.dumps([(case.name, case.arrays(), case.attributes) for case in flex.CASES])
    subprocess.run(
        [sys.executable, "-c", _EVALUATE, tmp_path / "out.npz"], input=cases, cwd=ROOT, check=True, timeout=300
    )
    for case, output in zip(flex.CASES, np.load(tmp_path / "out.npz").values(), strict=True):
        assert output.shape == case.expected().shape
        np.testing.assert_allclose(case.expected(), output, rtol=1e-5, atol=2e-5, err_msg=case.name)
