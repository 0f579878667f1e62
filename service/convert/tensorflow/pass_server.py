"""A script that runs passes for another process. Its interpreter has TensorFlow, and nothing of graphopt's."""

import json
import os
import sys


def run_pass(text: str, spelling: str) -> tuple[bool, str]:
    """Whether the pass succeeded, and the module after it or else the error."""
    import tensorflow as tf

    try:
        return True, tf.mlir.experimental.run_pass_pipeline(text, spelling)
    except tf.errors.OpError as error:
        return False, error.message


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        for line in sys.stdin:
            print(json.dumps(run_pass(*json.loads(line))), file=answers, flush=True)
