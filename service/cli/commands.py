"""The subcommands and their flags."""

import argparse
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel

from api_schemas import InspectOptions, OptimizeOptions
from api_schemas.options import FILES
from service import __version__, errors
from service.cli import failures
from service.cli.paths import readable, whole_model
from service.cli.streams import say
from service.queries import require_npu_target

if TYPE_CHECKING:
    from service.settings import Settings

_Options = TypeVar("_Options", bound=BaseModel)


class _Once(argparse.Action):
    """It stores a flag's value, where argparse would let a second value replace the first without a word."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: object, flag: str | None = None
    ) -> None:
        if self.nargs == 0:
            value = not str(flag).startswith("--no-")
        earlier = vars(args).setdefault("given", {}).setdefault(self.dest, value)
        if earlier != value:
            raise argparse.ArgumentError(self, f"it is given twice, as {earlier} and as {value}. Give it once.")
        setattr(args, self.dest, value)


def _add_options(parser: argparse.ArgumentParser, options: type[BaseModel]) -> None:
    """The command takes the API's options, so they are described once."""
    for name, field in options.model_fields.items():
        flag, text = f"--{name.replace('_', '-')}", (field.description or "").replace("%", "%%")
        if field.default is True:
            parser.add_argument(flag, f"--no-{flag[2:]}", action=_Once, nargs=0, help=text)
        elif field.default is False:
            parser.add_argument(flag, action="store_true", default=None, help=text)
        else:
            parser.add_argument(flag, action="append" if isinstance(field.default, list) else _Once, help=text)


def _flags(kind: type[BaseModel], args: argparse.Namespace) -> dict[str, object]:
    return {name: given for name in kind.model_fields if (given := getattr(args, name, None)) is not None}


def _options(kind: type[_Options], args: argparse.Namespace) -> _Options:
    options = kind(**_flags(kind, args))
    # Later on, the default NPU cannot be told from none.
    if isinstance(options, InspectOptions) and "npu" in options.model_fields_set:
        require_npu_target(options)
    return options


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="graphopt",
        description="Make .tflite models faster, checked on LiteRT.",
        epilog=failures.EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"graphopt {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], int | None]) -> argparse.ArgumentParser:
        made = commands.add_parser(run.__name__.lstrip("_"), help=run.__doc__, description=run.__doc__)
        made.set_defaults(run=run)
        made.register("action", None, _Once)
        return made

    serve = command(_serve)
    serve.add_argument("--host", default="127.0.0.1")
    serve.add_argument("--port", type=int, default=8000)
    serve.add_argument("--workers", type=int, help="Worker processes. By default one a core, at most 4.")
    serve.add_argument(
        "--allow-anonymous", action="store_true", default=None, help="Listen beyond loopback without API keys."
    )

    command(_worker)

    optimize = command(_optimize)
    optimize.add_argument("models", nargs="+", metavar="MODEL")
    optimize.add_argument(
        "-o",
        "--output",
        required=True,
        help="Where the result goes: for many models, a folder. `.mlir` gives MLIR, and `.cc`, `.c` or `.h` a C array.",
    )
    optimize.add_argument("--report", help="Also write the report, by its suffix: .json, .html, .md, .txt or .dot.")
    optimize.add_argument("--server", metavar="URL", help="Have a server do it, with the key in GRAPHOPT_API_KEY.")
    optimize.add_argument("--retries", help="How often to ask a server again that does not answer. By default 6.")
    optimize.add_argument("--max-size", metavar="SIZE", help="Fail if a result is larger, such as 5MB or 512KiB.")
    optimize.add_argument("--release", metavar="VERSION", help="Fail if any other release of graphopt would do it.")
    optimize.add_argument("--samples", type=Path, help=FILES["samples"])
    optimize.add_argument("--profile", type=Path, help=FILES["profile"])
    optimize.add_argument("--recipe", type=Path, help=FILES["recipe"])
    optimize.add_argument("-q", "--quiet", action="store_true", help="Print only errors and findings, on stderr.")
    _add_options(optimize, OptimizeOptions)

    inspect = command(_inspect)
    inspect.add_argument("model", type=Path)
    inspect.add_argument(
        "--format",
        type=str.lower,
        choices=("summary", "json", "text"),
        default="summary",
        help="`text` lists the graph.",
    )
    inspect.add_argument("--profile", type=Path, help=FILES["profile"])
    _add_options(inspect, InspectOptions)

    diff = command(_diff)
    diff.add_argument("before", type=Path)
    diff.add_argument("after", type=Path)
    diff.add_argument("--format", type=str.lower, choices=("text", "json", "dot", "html"), default="text")
    diff.add_argument("--exit-code", action="store_true", help="Exit with 1 if the graphs differ.")

    measure = command(_measure)
    measure.add_argument("subjects", nargs="+", metavar="KEY | BEFORE AFTER", help="A result's key, or two models.")
    measure.add_argument("--server", metavar="URL", help="The server that has the result, and gets the figures.")
    measure.add_argument("--device", help="What to call this machine. By default its processor and system.")
    measure.add_argument("--shape", action="append", help="For two models: the size of a dynamic input.")
    measure.add_argument("--format", type=str.lower, choices=("text", "json"), default="text")

    command(_rules)
    return parser


def _settings(args: argparse.Namespace) -> "Settings":
    from service import logs, settings
    from service.jobs import data_folder

    found = settings.read(**_flags(settings.Settings, args))
    data_folder.make_private(found.data_dir)
    logs.configure(found.log_level)
    return found


def _serve(args: argparse.Namespace) -> None:
    """Run the HTTP service."""
    from service.web import server

    server.serve(_settings(args), args.host, args.port)


def _worker(args: argparse.Namespace) -> None:
    """Run jobs from the queue in GRAPHOPT_REDIS_URL, one at a time."""
    from service.jobs import worker

    settings = _settings(args)
    if settings.redis_url is None:
        raise errors.InvalidOption("A worker needs GRAPHOPT_REDIS_URL. Without it, `graphopt serve` has its own.")
    worker.serve(settings)


def _optimize(args: argparse.Namespace) -> int:
    """Optimize models, here or on a server."""
    from service.cli import batch

    if args.retries and not args.server:
        raise errors.InvalidOption("--retries is about a server. Add --server, or leave it out.")
    if args.output.lower().endswith(".mlir"):
        args.format = args.format or "mlir"
    return batch.run(_options(batch.Batch, args), _options(OptimizeOptions, args))


def _inspect(args: argparse.Namespace) -> None:
    """Say what a model holds, and what a target would do with it."""
    from service import inspection
    from service.report import summary

    options = _options(InspectOptions, args)
    with whole_model(args.model) as model, readable(args.profile) if args.profile else nullcontext() as profile:
        if args.format == "text":
            say(inspection.listing(model, options, profile))
            return
        found = inspection.inspect(model, options, profile)
    say(found.model_dump_json(indent=1) + "\n" if args.format == "json" else summary.of_inspection(found))


def _diff(args: argparse.Namespace) -> int:
    """Say how two models differ."""
    from service import inspection
    from service.report.page import documents

    with whole_model(args.before) as before, whole_model(args.after) as after:
        diff = inspection.compare(before, after)
    say(documents.comparison(diff, args.format).rstrip() + "\n")
    return int(args.exit_code and bool(diff.changes))


def _measure(args: argparse.Namespace) -> None:
    """Time a result and its original on this machine's CPU and GPU."""
    from service.cli import measure

    match args.subjects:
        case [key] if args.server and not args.shape:
            measure.of_result(key, args.server, args.device, args.format == "json")
        case [before, after] if not args.server:
            options = _options(InspectOptions, args)
            measure.of_files(Path(before), Path(after), options, args.device, args.format == "json")
        case _:
            raise errors.InvalidOption("Give a result's key with --server, or two models, with --shape if need be.")


def _rules(args: argparse.Namespace) -> None:
    """List the rules."""
    from service import targets

    for rule in targets.describe_rules():
        say(f"{rule.family:13}{rule.name:30}{rule.sentence}\n")
