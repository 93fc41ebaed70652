# mypy: ignore-errors
"""TEMPORARY: the old names of a study's parts, until the views have moved to the public API."""

from types import SimpleNamespace
from typing import Any

from poseidon_lab.targets.registry import target_named

Rows = tuple[int, ...]
Timings = Any
Bench = Any


class BenchAdapter:
    domain = property(lambda s: s.request.domain)
    target = property(lambda s: s.request.target.name)
    on_device = property(lambda s: s.runs.programs.scoring_target.name != "cpu")
    scoring_device = property(lambda s: s.runs.programs.scoring_target.device_name())
    parts = property(lambda s: s.findings.partition)
    scoring = property(lambda s: s.runs.scoring)
    lock = property(lambda s: s.runs.lock)
    proposal = property(lambda s: s.findings)
    offered_rows = property(lambda s: s.findings.offered_rows)
    judges_by_runs = property(lambda s: s.evaluation.by_runs)
    timings = property(lambda s: {s.findings.rows(p): t for p, t in s.runs.measured.timings.items()})
    pricer = property(
        lambda s: SimpleNamespace(profile=s.findings.profile, function=s.request.kernel.canonical)
    )

    def picks(self, rows):
        return list(self.findings.picks(rows))

    def offered(self, row):
        return self.findings.offers(row)

    def is_typed(self, row):
        return 0 <= row < len(self.findings.candidates) and self.findings.candidates[row].is_typed

    def relative_cost(self, rows):
        return self.evaluation.cost(self.findings.picks(rows))

    def predicted_error(self, rows):
        return self.evaluation.predicted_error(self.findings.picks(rows))

    def score(self, rows):
        return self.runs.score(self.findings.picks(rows))

    def function(self, rows, guards="branch"):
        if guards == "expect":
            return self.versions.speculative(self.findings.picks(rows))
        return self.versions.function(self.findings.picks(rows), guard=guards != "off")

    def measure(self, wanted, target=None):
        timed = self.runs.time(map(self.findings.picks, wanted), target_named(target or self.target))
        return {self.findings.rows(p): t for p, t in timed.items()}
