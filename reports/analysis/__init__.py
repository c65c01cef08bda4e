"""From rows to findings and tables of estimates. Nothing here draws. Every topic is written in these types."""

from .conditions import Analysis, Condition
from .estimates import Band, Curve, Estimate, Grid
from .evidence import Evidence, RunEvidence, Series
from .findings import Finding, Reason, Verdict

__all__ = ["Analysis", "Band", "Condition", "Curve", "Estimate", "Evidence"]
__all__ += ["Finding", "Grid", "Reason", "RunEvidence", "Series", "Verdict"]
