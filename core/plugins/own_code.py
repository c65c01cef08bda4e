"""Which code is the user's own, and so may change between one call and the next. The rest is a library's."""

import sys
import sysconfig
from pathlib import Path

# In a checkout, the package's folders are told from examples/ and the user's own by the marker that each ships.
OURS = [marker.parent for marker in Path(__file__).parents[2].glob("*/py.typed")]
LIBRARIES = ("reachlens", "torch", "transformer_lens", "transformers")  # even in an editable install
INSTALLED = ("site-packages", "dist-packages")


def is_own_file(file: str) -> bool:
    path = Path(file)
    if not path.is_absolute() or any(part in INSTALLED for part in path.parts):
        return False
    return not any(path.is_relative_to(home) for home in (Path(sysconfig.get_path("stdlib")), *OURS))


def is_own_module(name: str | None) -> bool:
    """One that is not loaded counts, because a plug-in's file is imported without leaving a trace."""
    top = (name or "__main__").partition(".")[0]
    if top in LIBRARIES or top in sys.stdlib_module_names:
        return False
    if top == "__main__" or top not in sys.modules:
        return True
    module = vars(sys.modules[top])
    files = [module["__file__"]] if module.get("__file__") else module.get("__path__", ())
    return any(is_own_file(str(Path(file).absolute())) for file in files)
