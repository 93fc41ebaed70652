"""The words with which people label a row that sums up other rows."""

import functools
import re
import string
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from poseidon_lab.ir.types import Array

Statistic: TypeAlias = Callable[[Array], Any]

_SUMS = (
    "total totals subtotal subtotals grandtotal sum sums summe gesamt gesamtsumme gesamtergebnis insgesamt "
    "zwischensumme somme totaux totale totales totaal totalt suma soma somma summa razem celkem toplam "
    "yhteensä итого итог всего сумма 合计 总计 小计 合計 総計 小計 합계 \u03c3 ∑"
)
_MEANS = "mean means average averages avg mittelwert durchschnitt moyenne promedio gemiddelde среднее 平均"


def _sample_deviation(values: Array) -> Any:
    """Return the standard deviation with Bessel's correction, or 0 for a single value."""
    return np.std(values, ddof=min(1, len(values) - 1))


# A label does not say whether a deviation is that of a population or of a sample.
_DEVIATIONS: tuple[Statistic, ...] = (np.std, _sample_deviation)
# These words mean a summary, and little else.
_CLEAR: dict[str, tuple[Statistic, ...]] = {
    **dict.fromkeys(_SUMS.split(), (np.sum,)),
    **dict.fromkeys(_MEANS.split(), (np.mean,)),
    **dict.fromkeys(["std", "stdev", "stddev", "standarddeviation"], _DEVIATIONS),
    "median": (np.median,),
}
# These words may also be a name, a unit or a setting.
_VAGUE: dict[str, tuple[Statistic, ...]] = {
    **dict.fromkeys(["all", "overall", "summary", "tot"], (np.sum, np.mean)),
    **dict.fromkeys(["min", "minimum"], (np.min,)),
    **dict.fromkeys(["max", "maximum"], (np.max,)),
    "sd": _DEVIATIONS,
    "count": (len,),
}
_WORDS = _CLEAR | _VAGUE
# These are the labels of pandas' describe().
_QUARTILES = {f"{share}%": (functools.partial(np.percentile, q=share),) for share in (25, 50, 75)}
# A cell with one of these words is worth a closer look.
_HINTS = {*_WORDS, "dev", "deviation"}
# These words do not change what a label means, as in "Grand total".
_QUALIFIERS = ("grand", "sub", "overall")
# A longer cell is a note, such as "within the total budget for now".
_MAX_WORDS = 4
_PUNCTUATION_TO_SPACES = str.maketrans(dict.fromkeys(string.punctuation, " "))
# A unit in parentheses follows a word, as in "Sum (kg)".
_UNIT = re.compile(r"(?<=\w)\s*\(.*\)")


@dataclass(frozen=True)
class Label:
    """A cell that may mark its row as a summary."""

    text: str
    # If the row is a summary, its numbers are one of these statistics of other rows.
    statistics: tuple[Statistic, ...]
    # This is true for "Grand total:", and false for "Total cholesterol" and "Max".
    is_clear: bool


def labels_in(cells: Sequence[str]) -> Iterator[tuple[int, Label]]:
    """Yield the position and the label of each cell that is one."""
    # One search of the whole column spares most columns a look at each cell.
    text = " ".join(cells)
    has_quartile = any(quartile in text for quartile in _QUARTILES)
    if not has_quartile and _HINTS.isdisjoint(_words(text)):
        return
    for position, cell in enumerate(cells):
        if label := label_of(cell):
            yield position, label


def _words(text: str) -> list[str]:
    return text.casefold().translate(_PUNCTUATION_TO_SPACES).split()


@functools.lru_cache(maxsize=1024)
def label_of(cell: str) -> Label | None:
    """Return the summary's label that a cell is, or None if it is none.

    A short cell is a label if its whole text, its first word or its last word names a statistic.
    """
    text = cell.strip()
    if text in _QUARTILES:
        return Label(text, _QUARTILES[text], is_clear=False)
    words = _words(_UNIT.sub("", cell))
    if not 0 < len(words) <= _MAX_WORDS:
        return None
    whole = "".join(word for word in words if word not in _QUALIFIERS)
    for word in (whole, words[0], words[-1]):
        if word in _WORDS:
            return Label(text, _WORDS[word], is_clear=whole in _CLEAR)
    return None
