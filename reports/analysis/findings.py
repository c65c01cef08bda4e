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
    headline: bool = False
    """Worth printing where a study names no primary signal."""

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
            "headline": self.headline,
            "summary": self.summary,
        } | self.details
