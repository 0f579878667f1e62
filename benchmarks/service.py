"""What the service adds: `python -m benchmarks.service [MODELS OR FOLDERS]`."""

import sys
import tempfile
from statistics import median

from benchmarks.common import models_in, seconds
from tests.graphs import GraphMaker
from tests.servers import serving

ROUNDS = 200


def model_of_2_mb():
    g = GraphMaker()
    return g.file(g.relu(g.dense(g.input(1, 1024), 512)))


def main(places):
    with tempfile.TemporaryDirectory() as folder, serving(folder) as client:

        def post(model):
            return client.post("/v1/optimize", content=model).raise_for_status()

        model = model_of_2_mb()
        url = post(model).links["describedby"]["url"] + "/model"
        rounds = [(seconds(post, model), seconds(client.get, url)) for _ in range(ROUNDS)]
        hit, fetch = map(median, zip(*rounds, strict=True))
        print(f"2 MB model: cached answer {hit * 1000:.1f} ms, GET /model {fetch * 1000:.1f} ms: {hit / fetch:.2f}x")
        times = [seconds(post, path.read_bytes()) for path in models_in(places)]
        print(f"{len(times)} models, uncached and checked: median {median(times):.2f} s, slowest {max(times):.2f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
