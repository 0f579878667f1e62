"""`graphopt measure`: a server's result, or two local files, on this machine's CPU and GPU."""

import re
import tempfile
from pathlib import Path

from api_schemas import InspectOptions, Kit, Measurement
from service.cli.paths import whole_model
from service.cli.streams import ProgressLine, say
from service.errors import CannotMeasure, InvalidOption
from service.measuring import native
from service.measuring.kit import KitMaker, against_the_original
from service.report import measurements
from service.runtimes.runner import Runner

_KEY = re.compile(r"\b[0-9a-f]{64}\b")


def of_files(before: Path, after: Path, options: InspectOptions, device: str | None, as_json: bool) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="graphopt-") as folder,
        whole_model(before) as old,
        whole_model(after) as new,
    ):
        kit = KitMaker(Path(folder), Runner(), for_browser=False).kit(old, new, options, is_pinned=False)
        _show(_measured(against_the_original(kit), Path(folder), device), as_json)


def of_result(given: str, server: str, device: str | None, as_json: bool) -> None:
    """The figures are shown before they are sent, so that they are not lost with the connection."""
    from service.cli import remote

    key = _KEY.search(given)
    if key is None:
        raise InvalidOption(f"{given!r} is no result's key. That is 64 hex digits, the `key` of a JSON report.")
    with remote.connected(server) as client, tempfile.TemporaryDirectory(prefix="graphopt-") as folder:
        _show(found := _measured(client.download_kit(key[0], folder), Path(folder), device), as_json)
        client.add_measurement(key[0], found)


def _measured(kit: Kit, folder: Path, device: str | None) -> Measurement:
    if all(model.failure for model in kit.models):
        raise CannotMeasure(f"Neither model can be measured. {kit.models[-1].failure}")
    line = ProgressLine()
    found = native.measure(kit, folder, device, line.show)
    line.show("")
    return found


def _show(found: Measurement, as_json: bool) -> None:
    say(found.model_dump_json(indent=1) + "\n" if as_json else measurements.as_text(found))
