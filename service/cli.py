"""The `graphopt` command. Each subcommand imports what it needs, so that start-up stays short."""

import argparse
import gc
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from api_schemas import InspectOptions, OptimizeOptions
from service import __version__, errors

_Options = TypeVar("_Options", bound=BaseModel)

_EXIT_CODES = {errors.InvalidOption: 2, errors.InvalidModel: 3, errors.InvalidSamples: 3, errors.RequirementNotMet: 4}
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_EPILOG = """exit codes:
  0  done
  1  `diff --exit-code` found a difference
  2  a wrong option, or a file that cannot be read or written
  3  a bad model or bad samples
  4  --require is not met"""


def _add_options(parser: argparse.ArgumentParser, options: type[BaseModel]) -> None:
    """The command takes the API's options, so they are described once."""
    for name, field in options.model_fields.items():
        flag, text = f"--{name}", (field.description or "").replace("%", "%%")
        if field.default is True:
            parser.add_argument(flag, action=argparse.BooleanOptionalAction, default=None, help=text)
        elif field.default is False:
            parser.add_argument(flag, action="store_true", default=None, help=text)
        else:
            parser.add_argument(flag, action="append" if isinstance(field.default, list) else "store", help=text)


def _options(kind: type[_Options], args: argparse.Namespace) -> _Options:
    return kind(**{name: given for name in kind.model_fields if (given := getattr(args, name, None)) is not None})


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="graphopt",
        description="Make .tflite models faster, checked on LiteRT.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"graphopt {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], int | None]) -> argparse.ArgumentParser:
        made = commands.add_parser(run.__name__.lstrip("_"), help=run.__doc__, description=run.__doc__)
        made.set_defaults(run=run)
        return made

    serve = command(_serve)
    serve.add_argument("--host", default="127.0.0.1")
    serve.add_argument("--port", type=int, default=8000)
    serve.add_argument("--workers", type=int, help="Worker processes. By default one a core, at most 4.")

    optimize = command(_optimize)
    optimize.add_argument("model", type=Path)
    optimize.add_argument("-o", "--output", type=Path, required=True, help="Where the result goes.")
    optimize.add_argument(
        "--report", type=Path, help="Also write the report: JSON, or the diff for .txt, .diff or .dot."
    )
    optimize.add_argument("--samples", type=Path, help="Inputs to check on: an .npz with an array for each input.")
    optimize.add_argument("-q", "--quiet", action="store_true", help="Print only errors.")
    _add_options(optimize, OptimizeOptions)

    inspect = command(_inspect)
    inspect.add_argument("model", type=Path)
    inspect.add_argument(
        "--format", choices=("summary", "json", "text"), default="summary", help="`text` lists the graph."
    )
    _add_options(inspect, InspectOptions)

    diff = command(_diff)
    diff.add_argument("before", type=Path)
    diff.add_argument("after", type=Path)
    diff.add_argument("--format", choices=("text", "json", "dot"), default="text")
    diff.add_argument("--exit-code", action="store_true", help="Exit with 1 if the graphs differ.")

    command(_rules)
    return parser


def _serve(args: argparse.Namespace) -> None:
    """Run the HTTP service."""
    import uvicorn

    from service.settings import Settings
    from service.web.app import create_app

    settings = _options(Settings, args)
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    uvicorn.run(create_app(settings), host=args.host, port=args.port)


def _show_progress(stage: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{stage and stage + '...'}", end="", file=sys.stderr, flush=True)


def _optimize(args: argparse.Namespace) -> None:
    """Optimize a model, without a server."""
    # The IR lives until the command ends, so looking for garbage as often as Python does only takes time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from service.diff import render, summary
    from service.optimize import optimize

    options = _options(OptimizeOptions, args)
    for path in filter(None, (args.output, args.report)):
        path.parent.mkdir(parents=True, exist_ok=True)
    progress = (lambda stage: None) if args.quiet else _show_progress
    try:
        result = optimize(args.model, args.output, options, args.samples, progress=progress)
    finally:
        progress("")
    if args.report:
        form = {".txt": render.as_text, ".diff": render.as_text, ".dot": render.as_dot}.get(args.report.suffix)
        args.report.write_text(form(result.diff) if form else result.model_dump_json(indent=1), "utf-8")
    if not args.quiet:
        print(summary.of_result(result), end="")


def _inspect(args: argparse.Namespace) -> None:
    """Say what a model holds, and what a target would do with it."""
    from service import inspection
    from service.diff import summary

    options = _options(InspectOptions, args)
    if args.format == "text":
        print(inspection.listing(args.model, options), end="")
        return
    found = inspection.inspect(args.model, options)
    print(found.model_dump_json(indent=1) + "\n" if args.format == "json" else summary.of_inspection(found), end="")


def _diff(args: argparse.Namespace) -> int:
    """Say how two models differ."""
    from service import inspection
    from service.diff import render

    diff = inspection.compare(args.before, args.after)
    print(render.FORMS[args.format](diff).rstrip())
    return int(args.exit_code and bool(diff.changes))


def _rules(args: argparse.Namespace) -> None:
    """List the rules."""
    from service import targets

    for rule in targets.describe_rules():
        print(f"{rule.family:13}{rule.name:30}{rule.sentence}")


def _fail(error: errors.GraphoptError) -> int:
    print(f"graphopt: {error}", file=sys.stderr)
    return _EXIT_CODES[type(error)]


def main(argv: Sequence[str] | None = None) -> int:
    # The sandbox forks, which is only safe without a pool of native threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    args = _parser().parse_args(argv)
    try:
        return int(args.run(args) or 0)
    except errors.GraphoptError as error:
        return _fail(error)
    except ValidationError as error:
        return _fail(errors.InvalidOption.from_validation(error.errors()))
    except BrokenPipeError:
        return 0
    except OSError as error:
        return _fail(errors.InvalidOption(f"{error.filename2 or error.filename}: {error.strerror}."))
    except KeyboardInterrupt:
        return 130
