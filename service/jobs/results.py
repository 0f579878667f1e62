"""The stored form of a result: a short line in the store, which names the blobs of its model and its report."""

import gzip
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel

from api_schemas import FileInfo, Result
from service.findings import collect

FORMAT = 2


class Index(NamedTuple):
    model: FileInfo
    report: FileInfo | bytes
    """The blob with the gzipped report. Format 1 has the report itself, behind the line."""
    has_findings: bool = True
    """False if a release before findings stored it."""

    def encode(self) -> bytes:
        assert isinstance(self.report, FileInfo)
        model, report = self.model, self.report
        head = {"model": model.sha256, "bytes": model.bytes, "report": report.sha256, "report_bytes": report.bytes}
        return json.dumps({"format": FORMAT} | head | {"findings": self.has_findings}).encode()

    @staticmethod
    def decode(stored: bytes | None) -> "Index | None":
        """None for a damaged record, or one from a later release: either is computed again."""
        line, _, behind = (stored or b"").partition(b"\n")
        try:
            head = json.loads(line)
            model = FileInfo(sha256=head["model"], bytes=head["bytes"])
            if head["format"] == FORMAT:
                return Index(
                    model, FileInfo(sha256=head["report"], bytes=head["report_bytes"]), head.get("findings", False)
                )
            is_whole = head["format"] == 1 and head["report_bytes"] == len(behind)
            return Index(model, behind, has_findings=False) if is_whole else None
        except (ValueError, KeyError, TypeError):
            return None


class _Sources(BaseModel):
    """Every private answer needs this part of a report, and reading only it is far quicker."""

    input: FileInfo
    files: dict[str, FileInfo] = {}


def _with_measures(report: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has only each output's error of quantizing."""
    if (found := report.get("quantization")) and not found.get("measures"):
        unknown = dict.fromkeys(["cosine", "agreement", "kl_divergence"])
        found["measures"] = [
            {"output": output, "part": "", "error": error, "answers": 0, "fp16_arithmetic": False} | unknown
            for output, error in found["errors"].items()
        ]
    return report


@dataclass(frozen=True)
class Record:
    """A result whose report has been read. A hit that only returns the model neither unpacks nor parses it."""

    key: str
    index: Index
    report: bytes

    @property
    def model(self) -> FileInfo:
        return self.index.model

    @cached_property
    def result_json(self) -> bytes:
        stored = gzip.decompress(self.report) if isinstance(self.index.report, FileInfo) else self.report
        if self.index.has_findings:
            return stored
        return collect.migrated(Result.model_validate(_with_measures(json.loads(stored)))).model_dump_json().encode()

    def result(self) -> Result:
        return Result.model_validate_json(self.result_json)

    def sent_files(self) -> dict[str, str]:
        """The hashes of the files that it was made from, by their fields."""
        found = _Sources.model_validate_json(self.result_json)
        return {name: file.sha256 for name, file in ({"model": found.input} | found.files).items()}
