"""A claim with its verdict, as findings.json stores it."""

from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import Any

from .estimates import FEWEST_SEEDS, Estimate

TOLERANCE = 0.03  # the smallest difference in accuracy that counts


class Verdict(StrEnum):
    """The last three answer a claim about order. `VOID` means that the test could show nothing, whatever is true."""

    SUPPORTED = "supported"
    REFUTED = "refuted"
    INCONCLUSIVE = "inconclusive"
    VOID = "void"
    PRECEDES = "precedes"
    LAGS = "lags"
    NO_EARLIER = "no earlier"


class Reason(StrEnum):
    """Why a finding is inconclusive."""

    NOT_MEASURED = "not measured"
    FEW_SEEDS = "too few seeds"
    WIDE_INTERVAL = "interval too wide"
    NO_FLIP = "no flip"
    COARSE_CHECKPOINTS = "checkpoints too far apart"
    SITES_LEFT_OUT = "sites left out"
    OUT_OF_RANGE = "outside the measured range"
    SHORT_TRAINING = "training too short"
    UNSPECIFIC = "controls do as much"
    NOISE_FLOOR = "at the sampling floor"


@dataclass(frozen=True)
class Finding:
    id: str
    claim: str
    verdict: Verdict
    estimate: Estimate
    summary: str
    details: dict[str, Any] = field(default_factory=dict)
    """Further keys for findings.json."""
    _: KW_ONLY
    primary: bool = False
    headline: bool = False
    """Worth printing where a study names no primary signal."""
    obstacle: Reason | None = None
    """What would leave it undecided with any number of seeds."""

    @property
    def reason(self) -> Reason | None:
        if self.verdict is not Verdict.INCONCLUSIVE:
            return None
        if self.obstacle or not self.estimate.seeds:
            return self.obstacle or Reason.NOT_MEASURED
        return Reason.FEW_SEEDS if self.estimate.seeds < FEWEST_SEEDS else Reason.WIDE_INTERVAL

    def as_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "claim": self.claim,
            "verdict": self.verdict.value,
            **self.estimate.as_json(),
            "level": self.estimate.level,
            "seeds": self.estimate.seeds,
            "primary": self.primary,
            "headline": self.headline,
            "summary": self.summary,
            **({"reason": self.reason.value} if self.reason else {}),
            **self.details,
        }
