"""What a user's own probes measured. A report cannot know what it means, and so claims nothing."""

import pandas as pd

from .. import Analysis, Series
from ..words.numbers import Cell


class OwnProbes(Analysis):
    def __post_init__(self) -> None:
        evidence = self.evidence
        declared = {metric.name for probe in evidence.own_probes for metric in evidence.declared[probe]}
        self.series = {
            metric: [Series(metric, None if pd.isna(site) else site) for site in rows["site"].unique()]
            for metric, rows in evidence.by_metric.items()
            if metric in declared
        }
        for each in self.split():
            for series in (series for by_site in self.series.values() for series in by_site):
                where = {"condition": each.label, "metric": series.metric, "site": series.site or ""}
                self.tabulate("last checkpoint", {**where, "value": Cell(each.final(series))})
