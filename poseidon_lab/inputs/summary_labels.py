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
_SPREADS = (functools.partial(np.std, ddof=0), lambda values: np.std(values, ddof=min(1, len(values) - 1)))
# These words mean a summary, and little else.
_CLEAR: dict[str, tuple[Statistic, ...]] = {
    **dict.fromkeys(_SUMS.split(), (np.sum,)),
    **dict.fromkeys(_MEANS.split(), (np.mean,)),
    **dict.fromkeys(["std", "stdev", "stddev", "standarddeviation"], _SPREADS),
    "median": (np.median,),
}
# These may also be a name, a unit or a setting.
_VAGUE: dict[str, tuple[Statistic, ...]] = {
    **dict.fromkeys(["all", "overall", "summary", "tot"], (np.sum, np.mean)),
    **dict.fromkeys(["min", "minimum"], (np.min,)),
    **dict.fromkeys(["max", "maximum"], (np.max,)),
    "sd": _SPREADS,
    "count": (len,),
}
_WORDS = _CLEAR | _VAGUE
# These are the labels of pandas' describe().
_QUARTILES = {f"{share}%": (functools.partial(np.percentile, q=share),) for share in (25, 50, 75)}
# A cell with one of these words is worth a closer look.
_HINTS = {*_WORDS, "dev", "deviation"}
_QUALIFIERS = ("grand", "sub", "overall")
# A longer cell is a note, such as "within the total budget for now".
_MAX_WORDS = 4
_PUNCTUATION_TO_SPACES = str.maketrans(dict.fromkeys(string.punctuation, " "))


@dataclass(frozen=True)
class Label:
    text: str
    # What the row's numbers would be, if it is a summary.
    statistics: tuple[Statistic, ...]
    # True for "Grand total:", and false for "Total cholesterol" and "Max".
    is_clear: bool


def labels_in(cells: Sequence[str]) -> Iterator[tuple[int, Label]]:
    """With the position of each."""
    text = " ".join(cells)
    if any(quartile in text for quartile in _QUARTILES) or not _HINTS.isdisjoint(_words(text)):
        for position, cell in enumerate(cells):
            if label := label_of(cell):
                yield position, label


def _words(text: str) -> list[str]:
    return text.casefold().translate(_PUNCTUATION_TO_SPACES).split()


@functools.lru_cache(maxsize=1024)
def label_of(cell: str) -> Label | None:
    if quartile := _QUARTILES.get(cell.strip()):
        return Label(cell.strip(), quartile, is_clear=False)
    words = _words(re.sub(r"(?<=\w)\s*\(.*\)", "", cell))
    if not 0 < len(words) <= _MAX_WORDS:
        return None
    whole = "".join(word for word in words if word not in _QUALIFIERS)
    for word in (whole, words[0], words[-1]):
        if word in _WORDS:
            return Label(cell.strip(), _WORDS[word], whole in _CLEAR)
    return None
