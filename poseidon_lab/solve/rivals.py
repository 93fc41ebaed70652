"""Lets the real calls overrule their windows, where the choice that is best on the windows is not so at full size.

Windows hide an error that grows with the size. On them a compensated sum may tie with a plain one, and a sum of
logarithms may even lose to a product that overflows on the whole call.
"""

from collections.abc import Iterator, Sequence

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.solve.runs import Runs

# In mean bits. A smaller difference between two measurements is the luck of rounding.
_NOTABLE_BITS = 0.5
# Each rival is compiled and run on the real calls, so only this many are tried, and then one last resort.
_MOST_RIVALS = 12


def best_at_full_size(runs: Runs, best: Picks, ranked: Sequence[Picks]) -> Picks:
    """Return `best`, unless it has lost bits at full size. Then return the most accurate of the confirmed choices."""
    if not _has_lost_bits(runs, best):
        return best
    confirmed = [picks for picks in ranked if picks in runs.measured.confirmed]
    return min([best, *confirmed], key=lambda picks: runs.best_score(picks).bits)


def rivals(runs: Runs, best: Picks, ranked: Sequence[Picks]) -> Iterator[Picks]:
    """Yield choices that may beat `best` on the real calls. The caller confirms each before it asks for the next.

    `ranked` are all the choices, the most accurate on the windows first.
    """
    if not _has_lost_bits(runs, best):
        return
    least_bits = runs.best_score(best).bits
    tried = 0
    for picks in _varied_first(ranked):
        has_hope = runs.score(picks).bits < least_bits - _NOTABLE_BITS
        is_last_resort = any(pick.change.is_last_resort for pick in picks)
        if picks == best or not has_hope or (tried >= _MOST_RIVALS and not is_last_resort):
            continue
        yield picks
        least_bits = min(least_bits, runs.best_score(picks).bits)
        tried += 1
        if tried > _MOST_RIVALS:
            return


def _has_lost_bits(runs: Runs, picks: Picks) -> bool:
    figures = runs.measured.confirmed.get(picks)
    if figures is None or not figures.worst_at_full_size:
        return False
    return figures.score.bits >= runs.score(picks).bits + _NOTABLE_BITS


def _varied_first(ranked: Sequence[Picks]) -> list[Picks]:
    """Return the choices with, in front, the first of each set of changes to the whole function.

    An edit of one expression seldom changes how the error grows, so choices that differ only in edits fail together.
    """
    first_of_kind: dict[Picks, Picks] = {}
    for picks in ranked:
        first_of_kind.setdefault(tuple(pick for pick in picks if not pick.edit), picks)
    return list(dict.fromkeys([*first_of_kind.values(), *ranked]))
