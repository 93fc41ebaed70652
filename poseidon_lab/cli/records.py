"""Tables as JSON."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def json_records(frame: "pd.DataFrame") -> list[dict[Hashable, Any]]:
    """Return a dict for each row, in which a missing value is None, since JSON has no NaN."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")
