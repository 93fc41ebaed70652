"""Takes plotly.js to the browser, once for all of a kernel's workbenches and without a network."""

import gzip

import anywidget
import traitlets
from plotly.offline import get_plotlyjs


class _Library(anywidget.AnyWidget):
    """It is never shown. As a widget's state, its script reaches a page that is reloaded too."""

    _esm = "export default {};"
    gzipped = traitlets.Bytes().tag(sync=True)


_library: _Library | None = None


def library_id() -> str:
    global _library
    if _library is None or _library.comm is None:
        _library = _Library(gzipped=gzip.compress(get_plotlyjs().encode(), compresslevel=1))
    return _library.model_id
