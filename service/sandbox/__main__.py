"""A sandbox's child, in a new interpreter."""

import os
import pickle
import sys

from service.sandbox import _ANSWER_NOT_WRITTEN, _answer

if __name__ == "__main__":
    with os.fdopen(int(sys.argv[1]), "r+b") as file:
        function = pickle.load(file)
        file.seek(0)
        try:
            _answer(function, file)
        except OSError:
            os._exit(_ANSWER_NOT_WRITTEN)
    os._exit(0)
