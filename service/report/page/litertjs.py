"""LiteRT.js, which npm installs and this server hands to browsers."""

import json
from pathlib import Path

IMPORT_MAP = json.dumps(
    {"imports": {f"@litertjs/{name}": f"./litertjs/{name}/dist/index.js" for name in ("core", "wasm-utils")}}
)
MISSING = (
    "This server lacks LiteRT.js, so a browser cannot measure. Its operator can run `make litertjs` in graphopt's "
    "clone. If graphopt is installed elsewhere, GRAPHOPT_LITERTJS_DIR must name that clone's node_modules/@litertjs."
)


def release(folder: Path) -> str | None:
    """The version in `folder`, or None if it is not installed there."""
    manifest = folder / "core" / "package.json"
    return str(json.loads(manifest.read_bytes())["version"]) if manifest.is_file() else None
