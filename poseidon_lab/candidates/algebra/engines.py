"""Loads egglog, and keeps its engines for further e-graphs, since compiling the rules takes most of their time."""

import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from poseidon_lab.forks import ProcessLock

_BINDINGS = "egglog.bindings"
_LOADING = ProcessLock()
# One kernel's expressions seldom need more sets of rules than this, and each engine holds some megabytes.
_MOST_KEPT = 8
# These are the idle engines by their preambles, the one that was used last at the end.
_kept: ContextVar[dict[str, Any] | None] = ContextVar("kept", default=None)


def _bindings() -> Any:
    """Return egglog's native module. It is loaded without its package, whose import takes over half a second."""
    with _LOADING:
        if _BINDINGS in sys.modules:
            return sys.modules[_BINDINGS]
        package = importlib.util.find_spec("egglog")
        folders = package.submodule_search_locations if package else None
        spec = importlib.machinery.PathFinder.find_spec(_BINDINGS, folders) if folders else None
        if spec is None or spec.loader is None:
            return importlib.import_module(_BINDINGS)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules[_BINDINGS] = module
        return module


def is_egglog_loaded() -> bool:
    return _BINDINGS in sys.modules


@contextmanager
def keeping_engines() -> Iterator[None]:
    """Within the block, use engines again. They must be freed by the thread that made them, so none outlives it."""
    engines: dict[str, Any] = {}
    token = _kept.set(engines)
    try:
        yield
    finally:
        _kept.reset(token)
        engines.clear()


@contextmanager
def engine_after(preamble: str) -> Iterator[Any]:
    """Yield an engine that has run the preamble and nothing else."""
    kept = _kept.get()
    if kept is None:
        kept = {}
    engine = kept.pop(preamble, None)
    if engine is None:
        engine = _bindings().EGraph()
        engine.run_program(*engine.parse_program(preamble))
    engine.run_program(*engine.parse_program("(push)"))
    yield engine
    engine.run_program(*engine.parse_program("(pop)"))
    kept[preamble] = engine
    if len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]
