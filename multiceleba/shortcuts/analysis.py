"""The label screen and the preference probe together, and the verdicts that follow from them."""

from dataclasses import asdict, dataclass
from typing import Any

from multiceleba.benchmark.record import Record
from multiceleba.shortcuts.cues import Preference
from multiceleba.shortcuts.screen import Screened

_LEAST_LEARNT = 5  # points above chance, on the best cue


@dataclass(frozen=True)
class Analysis:
    record: Record
    screened: list[Screened]
    preference: Preference | None
    """None if the probe was not run."""

    @property
    def title(self) -> str:
        return self.record.title

    @property
    def cues(self) -> dict[str, float]:
        """The final scores."""
        return self.preference.final if self.preference else {}

    def verdict(self, result: Screened) -> str:
        if result.rejection:
            return f"rejected: {result.rejection}"
        if not (result.chosen and self.preference):
            return "qualifies; not probed"
        if max(self.cues.values()) < 100 / len(self.record.target.values) + _LEAST_LEARNT:
            return "inconclusive: the probe learnt nothing; raise --steps"
        # Once a network follows one bias, every other cue is near chance, and their order is noise.
        lead = self.preference.leads[result.name]
        if not lead.excludes_zero:
            return "cleared: not told apart from the target"
        return "SHORTCUT: preferred to the target" if lead.value > 0 else "cleared: the target is preferred"

    def ranked(self) -> list[Screened]:
        """The probed biases by their score, then the rest in the screen's order."""
        return sorted(self.screened, key=lambda result: -self.cues.get(result.name, -1))

    def to_dict(self) -> dict[str, Any]:
        return {
            "benchmark": self.record.name,
            "title": self.title,
            "fingerprint": self.record.fingerprint,
            "partial": self.record.partial,
            "synthetic": self.record.synthetic,
            "cues": self.cues,
            **(asdict(self.preference) if self.preference else {}),
            "attributes": [asdict(result) | {"verdict": self.verdict(result)} for result in self.ranked()],
        }
