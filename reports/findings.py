"""A claim with its verdict, as findings.json stores it."""

from dataclasses import dataclass, field
from typing import Any

from .statistics import Estimate


@dataclass(frozen=True)
class Finding:
    id: str
    claim: str
    verdict: str
    estimate: Estimate
    summary: str
    primary: bool = False
    details: dict[str, Any] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        estimate = self.estimate
        return {
            "id": self.id,
            "claim": self.claim,
            "verdict": self.verdict,
            "estimate": estimate.mean,
            "interval": estimate.interval and list(estimate.interval),
            "level": estimate.level,
            "seeds": estimate.seeds,
            "primary": self.primary,
            "summary": self.summary,
        } | self.details
