"""load(":graphopt.bzl", "optimized_model"), and add to .bazelrc: build --action_env=GRAPHOPT_URL --action_env=GRAPHOPT_API_KEY

Bazel gives actions no PATH of yours, so the command is a tool of the build. In MODULE.bazel:

    use_repo_rule("//:graphopt.bzl", "graphopt_command")(name = "graphopt")
"""

def _graphopt_command(repository):
    found = repository.getenv("GRAPHOPT_COMMAND") or repository.which("graphopt")
    if not found:
        fail("graphopt is not on PATH. Install it, or name it with --repo_env=GRAPHOPT_COMMAND=/path/to/graphopt.")
    repository.symlink(found, "graphopt")
    repository.file("BUILD.bazel", 'exports_files(["graphopt"])')

graphopt_command = repository_rule(_graphopt_command, local = True, environ = ["PATH"])

def optimized_model(name, src, release, target = "cpu", command = "@graphopt", **kwargs):
    """Makes NAME.tflite. `release` is part of the action, so Bazel's cache never mixes two releases' results."""
    flags = "-q --server $$GRAPHOPT_URL --target %s --release %s" % (target, release)
    native.genrule(
        name = name,
        srcs = [src],
        outs = [name + ".tflite"],
        tools = [command],
        cmd = "$(execpath %s) optimize $< -o $@ %s" % (command, flags),
        tags = ["requires-network"],
        **kwargs
    )
