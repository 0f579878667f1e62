"""load(":graphopt.bzl", "optimized_model"), and build with --action_env=GRAPHOPT_URL --action_env=GRAPHOPT_API_KEY."""

def optimized_model(name, src, release, target = "cpu", **kwargs):
    """Makes NAME.tflite. `release` is part of the action, so Bazel's cache never mixes two releases' results."""
    native.genrule(
        name = name,
        srcs = [src],
        outs = [name + ".tflite"],
        cmd = "graphopt optimize $< -o $@ -q --server $$GRAPHOPT_URL --target %s --release %s" % (target, release),
        tags = ["requires-network"],
        **kwargs
    )
