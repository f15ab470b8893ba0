"""Where the files that are not Python lie: inside an installed wheel, or beside the package in a checkout."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "_shipped" if (PACKAGE / "_shipped").is_dir() else PACKAGE.parent


def catalog_file() -> Path:
    return Path(os.environ.get("LAUNCHER_CATALOG") or ROOT / "modules" / "catalog.json")
