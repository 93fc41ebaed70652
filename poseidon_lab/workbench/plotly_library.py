"""Sends plotly.js to the browser without a network, once for all the workbenches of this Python process."""

import gzip

import anywidget
import traitlets
from plotly.offline import get_plotlyjs


class _Library(anywidget.AnyWidget):
    """A widget that is never shown, and only holds the script. A widget's state also reaches a reloaded page."""

    _esm = "export default {};"
    gzipped = traitlets.Bytes().tag(sync=True)


_library: _Library | None = None


def library_id() -> str:
    """Return the id of the widget that holds plotly.js. It is made on first use, and again if it was closed."""
    global _library
    if _library is None or _library.comm is None:
        # The user waits for this, so the fastest compression is taken.
        _library = _Library(gzipped=gzip.compress(get_plotlyjs().encode(), compresslevel=1))
    return _library.model_id
