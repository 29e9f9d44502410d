"""What one check found."""

import math
from dataclasses import dataclass
from typing import Literal

type Verdict = Literal["ok", "flagged", "not tested"]


@dataclass(frozen=True)
class Finding:
    """`figure` says in words what was measured; `advice`, for a flagged check, what to try next."""

    verdict: Verdict
    figure: str
    p_value: float = math.nan
    advice: str = ""

    @property
    def p_text(self) -> str:
        if math.isnan(self.p_value):
            return ""
        return " (p < 1e-06)" if self.p_value < 1e-6 else f" (p = {self.p_value:.2g})"

    @staticmethod
    def of(flagged: bool, figure: str, advice: str, p_value: float = math.nan) -> Finding:
        if flagged:
            return Finding("flagged", figure, p_value, advice)
        return Finding("ok", figure, p_value)

    @staticmethod
    def untested(reason: str) -> Finding:
        return Finding("not tested", reason)
