"""The HTML documents. Jinja escapes every value, and each document's policy allows only its own code."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2
from xstatic.pkg import dagre

from api_schemas import Diff
from service.report import measurements
from service.report.diff import render
from service.report.page import fields, litertjs, plot, views

STATIC, DAGRE = Path(__file__).parent / "static", Path(dagre.BASE_DIR)
_NOTHING_ELSE = "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'"
_OWN_FILES = f"{_NOTHING_ELSE}; style-src 'self'; connect-src 'self'; frame-ancestors 'none'; script-src 'self'"
_DRAWING = ("draw.js", "rewrites.js", "outline.js", "canvas.js", "whole.js", "report.js")
_ASKING = ("api.js", "errors.js", "form.js", "jobs.js", "result.js", "views.js")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def _source(code: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"


HOME_POLICY = _OWN_FILES
MEASURING_POLICY = f"{_OWN_FILES} 'wasm-unsafe-eval' {_source(litertjs.IMPORT_MAP)}"


@cache
def _inlined() -> dict[str, str]:
    style = (STATIC / "page.css").read_text("utf-8")
    files = (DAGRE / "dagre.min.js", *(STATIC / name for name in _DRAWING))
    script = ";\n".join(file.read_text("utf-8") for file in files)
    policy = f"{_NOTHING_ELSE}; script-src {_source(script)}; style-src {_source(style)}"
    return {"style": style, "script": script, "policy": policy}


def report(shown: Sequence[views.View]) -> str:
    """One file that needs no other."""
    return _TEMPLATES.get_template("report.html").render(_inlined(), views=shown, frame=plot, words=measurements)


def comparison(diff: Diff, form: str) -> str:
    return report([views.of_comparison(diff)]) if form == "html" else render.FORMS[form](diff)


@cache
def home() -> str:
    scripts = ["dagre/dagre.min.js", *(f"static/{name}" for name in _DRAWING + _ASKING)]
    return _TEMPLATES.get_template("home.html").render(scripts=scripts, fields=fields.by_name(), labels=fields.LABELS)


def measuring(release: str | None) -> str:
    """`release` is that of LiteRT.js, if the server has it."""
    return _TEMPLATES.get_template("measure.html").render(
        release=release,
        import_map=litertjs.IMPORT_MAP,
        missing=litertjs.MISSING,
        columns=measurements.COLUMNS,
        about_errors=measurements.ABOUT_ERRORS,
    )
