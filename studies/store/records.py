"""What a process runs on. Each run records its own, since workers and later commands can differ."""

import os
import platform
from functools import cache
from importlib.metadata import version
from typing import Any

LIBRARIES = ("reachlens", "torch", "transformer-lens", "transformers", "numpy", "pandas")


@cache
def environment() -> dict[str, Any]:
    return {
        "versions": {name: version(name) for name in LIBRARIES} | {"python": platform.python_version()},
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
    }
