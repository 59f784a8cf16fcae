"""The range in which a budget moves one model's tau."""

from typing import NamedTuple

from foveate.edge.runtime.bundle import TauTable


class TauRange(NamedTuple):
    usual: float  # with no budget
    useful: float  # beyond which nothing is gained

    @classmethod
    def of(cls, table: TauTable, fixed: float | None) -> "TauRange":
        if fixed is not None:
            return cls(fixed, fixed)
        return cls(table.default_tau, max(table.cheapest_of_the_best(), table.default_tau))

    def matching(self, tau: float, other: "TauRange") -> float:
        """The tau that lies in this range where `tau` lies in the `other`."""
        if self == other:
            return tau
        if tau <= other.usual:
            return self.usual * (tau / other.usual if other.usual else 1)
        share = (tau - other.usual) / ((other.useful - other.usual) or 1)
        return self.usual + min(share, 1) * (self.useful - self.usual)
