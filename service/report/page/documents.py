"""The HTML documents. Jinja escapes every value, and each document's policy allows only its own code."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from xstatic.pkg import dagre

from api_schemas import Diff, OptimizeOptions
from api_schemas.options import FILES
from service.report.diff import render
from service.report.page import views

STATIC, DAGRE = Path(__file__).parent / "static", Path(dagre.BASE_DIR)
_NOTHING_ELSE = "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'"
HOME_POLICY = f"{_NOTHING_ELSE}; script-src 'self'; style-src 'self'; connect-src 'self'; frame-ancestors 'none'"
_DRAWING = ("draw.js", "rewrites.js", "outline.js", "canvas.js", "whole.js", "report.js")
_ASKING = ("api.js", "optimize.js", "views.js")
_WITH_CONTROLS_OF_THEIR_OWN = ("target", "shape")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def _source(code: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"


@cache
def _inlined() -> dict[str, str]:
    style = (STATIC / "page.css").read_text("utf-8")
    files = (DAGRE / "dagre.min.js", *(STATIC / name for name in _DRAWING))
    script = ";\n".join(file.read_text("utf-8") for file in files)
    policy = f"{_NOTHING_ELSE}; script-src {_source(script)}; style-src {_source(style)}"
    return {"style": style, "script": script, "policy": policy}


def report(shown: Sequence[views.View]) -> str:
    """One file that needs no other."""
    return _TEMPLATES.get_template("report.html").render(_inlined(), views=shown)


def comparison(diff: Diff, form: str) -> str:
    return report([views.of_comparison(diff)]) if form == "html" else render.FORMS[form](diff)


def _form_fields() -> Iterator[dict[str, Any]]:
    for name, schema in OptimizeOptions.model_json_schema()["properties"].items():
        if name not in _WITH_CONTROLS_OF_THEIR_OWN:
            choices = ["false"] if schema["default"] is True else schema.get("anyOf", [schema])[0].get("enum")
            example = schema["examples"][0]
            shown = ",".join(example) if isinstance(example, list) else example
            yield schema | {"name": name, "choices": choices, "example": shown}


@cache
def home() -> str:
    scripts = ["dagre/dagre.min.js", *(f"static/{name}" for name in _DRAWING + _ASKING)]
    return _TEMPLATES.get_template("home.html").render(scripts=scripts, options=_form_fields(), files=FILES)
