"""The older TensorFlow that still has the TPU passes, and what those passes need of a module."""

import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from service import extras, sandbox
from service.convert.tensorflow import pass_server
from service.errors import CannotConvert, InvalidModel

_OF_A_CLUSTER = (
    *("num_cores_per_replica", "topology", "device_assignment"),
    *("step_marker_location", "use_spmd_for_xla_partitioning"),
)
_DESCRIBES_A_CLUSTER = re.compile(r'"tf\.TPUReplicateMetadata"\(.*')
_STRING = re.compile(r'"(?:\\.|[^"\\])*"')


@contextmanager
def pass_runner() -> Iterator[Callable[[str, str], tuple[bool, str]]]:
    """For use in the sandbox, whose limits the other interpreter inherits."""
    with subprocess.Popen(
        [os.environ[extras.TPU_PYTHON], "-I", pass_server.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=sandbox.die_with_parent,
    ) as child:

        def run_pass(text: str, spelling: str) -> tuple[bool, str]:
            assert child.stdin
            assert child.stdout
            print(json.dumps([text, spelling]), file=child.stdin, flush=True)
            if not (answer := child.stdout.readline()):
                raise CannotConvert(f"TensorFlow crashed in {spelling or 'reading'}, with status {child.wait()}.")
            succeeded, said = json.loads(answer)
            return succeeded, said

        yield run_pass


def require_placement(text: str) -> None:
    """The module, as TensorFlow prints it, must say which TPUs there are and how its clusters lie on them."""
    missing = [] if re.search(r"^module .*\btf\.devices = ", text, re.MULTILINE) else ["tf.devices on the module"]
    for line in _DESCRIBES_A_CLUSTER.findall(text):
        given = re.findall(r"(\w+) = ", _STRING.sub("", line))
        missing += (f"{name} on tf.TPUReplicateMetadata" for name in _OF_A_CLUSTER if name not in given)
    if missing:
        raise InvalidModel(
            f"tf-tpu-rewrite cannot place the clusters. These are missing: {', '.join(dict.fromkeys(missing))}. "
            "examples/tensorflow/tpu_replicas.mlir shows them."
        )
