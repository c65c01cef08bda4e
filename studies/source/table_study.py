"""The study that a table stands for. Importing this module does not import torch."""

from os import PathLike
from pathlib import Path

import tomli_w

from ...core import files
from ...core.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
STUDY = """\
# Do the margins flip before the accuracy? Your own table, five seeds

seeds = 5                          # a count, or a list
controls = ["random-labels"]       # extra training regimes, at the highest density only
# By default the probe is "reachability" for two inputs, with or without a context, and else "targets".
# probes = ["reachability", "patching"]

[task]
name = "table"
{path}
label = "auto"                     # the target: the column `label`, or else the last
context = "auto"                   # the column `context`; or else, of three inputs, the one with the fewest symbols
inputs = "auto"                    # or a list of columns; by default all that have no other part
latents = []                       # columns of hidden values, which the model does not see
split = "auto"                     # the column `split`, which says train or heldout
heldout = 0.2                      # without one, the share of the rows that each seed holds out
shared_vocabulary = false          # true makes a symbol the same token in every column

[model]
name = "transformer"
d_model = 32
n_layers = 2

[train]
steps = 1800
batch_size = 256
checkpoints = 40                   # measured, closer together early on
keep = 10                          # stored, of those

[sweep]                            # every combination is run with every seed
# "task.density" = [0.4, 0.7, 1.0] # the share of the training rows that is kept
"""


def is_table(source: str | PathLike[str]) -> bool:
    """By its name alone. A workbook counts, so that it is refused with the right advice."""
    return Path(source).suffix.lower() in (".csv", ".tsv", ".tab", *WORKBOOKS)


def table_path(source: str | PathLike[str]) -> Path:
    path = Path(files.absolute(source))
    if not files.is_file(path):
        raise InputError(f"{path}: there is no such file; give the path of a CSV file")
    if path.suffix.lower() in WORKBOOKS:
        raise InputError(f"{path}: it is a workbook; save its sheet as CSV in UTF-8")
    return path


def table_study(path: str | PathLike[str]) -> str:
    """Commented TOML. The table is not read here, so that `--set` can still mend how it is read."""
    return STUDY.format(path=tomli_w.dumps({"path": str(table_path(path))}).strip())
