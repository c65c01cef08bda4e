"""One number that a probe measured, and a table of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pandas as pd

DTYPES = {"string": "str", "integer": "Int64", "boolean": "boolean"}  # by pandas's inference; else a float


class Row(NamedTuple):
    """One aggregate. A probe with further coordinates (head, dose) names them in `coordinates`."""

    metric: str
    value: float
    site: str | None = None
    position: int | None = None
    variable: str | None = None
    control: str = "none"
    coordinates: dict[str, Any] | None = None


def rows_frame(probe: str, rows: Sequence[Row]) -> pd.DataFrame:
    import pandas as pd

    frame = pd.DataFrame(rows, columns=Row._fields).assign(probe=probe)
    further = [coordinates or {} for coordinates in frame.pop("coordinates")]
    names = dict.fromkeys(name for each in further for name, value in each.items() if value is not None)
    given = {name: [each.get(name) for each in further] for name in names}
    kinds = {"probe": "str", "metric": "str", "site": "str", "position": "Int64", "variable": "str"}
    kinds |= {"control": "str", "value": "float64"}
    kinds |= {name: DTYPES.get(pd.api.types.infer_dtype(values), "float64") for name, values in given.items()}
    frame = frame.assign(**given)[list(kinds)].astype(kinds)
    return frame.astype({name: "category" for name, kind in kinds.items() if kind == "str"})


def steps_frame(probe: str, rows: Sequence[tuple[int, Row]]) -> pd.DataFrame:
    """The same, of rows that each come with their step."""
    frame = rows_frame(str(probe), [row for _, row in rows])
    frame.insert(0, "step", [step for step, _ in rows])
    return frame
