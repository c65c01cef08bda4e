"""Writing a file so that it is never half there, and naming one that cannot be read."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from .out_of_memory import is_out_of_memory

DRAFTS = ".*.tmp"
CHECKSUM = "checksum"


class DamageError(InputError):
    """A stored file is not as it was written."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.what = path, f"{path}: missing or damaged ({cause})"

    def __str__(self) -> str:
        return f"{self.what}; restore it, or repeat the command that wrote it, which makes it again"


def write_file(path: Path, content: bytes | str, *, durable: bool = True) -> None:
    draft = path.with_name(f".{path.name}.tmp")  # writers hold a lock, so one name is enough
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.unlink(missing_ok=True)  # it may be a link to somewhere else
    try:
        with draft.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:  # or a machine that loses power may keep the new name without the content
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_json(path: Path, content: Any) -> None:
    write_file(path, json_text(content))


def json_text(content: Any) -> str:
    return json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Name the file when it cannot be read or decoded."""
    try:
        yield path
    except Exception as error:
        if isinstance(error, InputError | PermissionError) or is_out_of_memory(error):
            raise
        cause = "no such file" if isinstance(error, FileNotFoundError) else str(error).partition("\n")[0]
        raise DamageError(path, cause) from error


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def sealed(content: Mapping[str, Any]) -> dict[str, Any]:
    """With a checksum of the rest, which does not depend on how the JSON is laid out."""
    rest = json.loads(json.dumps({key: value for key, value in content.items() if key != CHECKSUM}))
    return rest | {CHECKSUM: hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()}


def check_seal(content: Mapping[str, Any]) -> None:
    """An earlier release wrote no checksum."""
    if CHECKSUM in content and content[CHECKSUM] != sealed(content)[CHECKSUM]:
        raise ValueError("its checksum differs")
