"""The rule by which functions are drawn. It was fixed before the lab was tried on any of them.

1. A package's candidates are its public, module-level Python functions whose docstrings have examples.
2. They are examined in the order of a seeded hash of their names.
3. A candidate's call is the first in its examples that takes a float, alone or in an array or a list, and
   returns only floats and float arrays, alone or in tuples and lists. Complex numbers count as floats.
4. The candidate is kept if that call takes under a second, gives the same bits twice, and does its work in
   Python, as `compiled_code` defines it.
5. Those kept are dealt to the first and the second draw in turn, until each has its share. Some packages
   give to the second draw alone, so that it also shows how the lab does on authors that it has never met.
"""

import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import time
from pathlib import Path

from ..comparison import numbers_of, outcome
from .compiled_code import first_hand_over
from .documented_calls import CACHE, documented_functions, first_float_call, function_named
from .isolation import run_isolated

SEED = 0
SHARE = 8
SECONDS_FOR_A_CALL = 1.0
SECONDS_FOR_THE_EXAMPLES = 60.0

# Each package's name on import, and its name in requirements.txt.
IN_BOTH_DRAWS = {
    "ahrs": "ahrs",
    "astropy": "astropy",
    "chemicals": "chemicals",
    "colour": "colour-science",
    "fluids": "fluids",
    "ht": "ht",
    "librosa": "librosa",
    "numpy_financial": "numpy-financial",
    "scipy": "scipy",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "statsmodels": "statsmodels",
    "thermo": "thermo",
    "transforms3d": "transforms3d",
}
IN_SECOND_DRAW_ONLY = {
    "HydroErr": "HydroErr",
    "nibabel": "nibabel",
    "pymeeus": "pymeeus",
    "seawater": "seawater",
    "spatialmath": "spatialmath-python",
    "vollib": "vollib",
}
DISTRIBUTIONS = IN_BOTH_DRAWS | IN_SECOND_DRAW_ONLY

KEPT = "kept"
NO_CALL = "no float call"
SLOW = "slow"
NOT_REPEATABLE = "not repeatable"
COMPILED = "compiled"
BROKEN = "examples fail"
VERDICTS = (NO_CALL, BROKEN, SLOW, NOT_REPEATABLE, COMPILED, KEPT)


@dataclasses.dataclass(frozen=True)
class Examination:
    """How many candidates a package has, and the verdict on each that was examined, in order."""

    candidates: int
    verdicts: dict[str, str]

    @property
    def kept(self):
        return [name for name, verdict in self.verdicts.items() if verdict == KEPT]


def packages_of(draw):
    return list(IN_BOTH_DRAWS if draw == 1 else DISTRIBUTIONS)


def result_bits(function, call):
    result = outcome(function, call.args, call.kwargs)["result"]
    return [array.tobytes() for array in numbers_of(result).values()]


def judge(name):
    """Yield the verdict on one candidate."""
    function = function_named(name)
    call = first_float_call(function)
    if call is None:
        yield NO_CALL
        return
    began = time.process_time()
    bits = result_bits(function, call)
    if time.process_time() - began > SECONDS_FOR_A_CALL:
        yield SLOW
    elif result_bits(function, call) != bits:
        yield NOT_REPEATABLE
    elif first_hand_over(lambda: function(*call.args, **call.kwargs)):
        yield COMPILED
    else:
        yield KEPT


def seeded_hash(name):
    return hashlib.sha256(f"{SEED} {name}".encode()).hexdigest()


def cache_file(package):
    """The verdicts hold for as long as the package and the rule's source stay the same."""
    rule = hashlib.sha256()
    for module in ("drawing", "documented_calls", "compiled_code"):
        rule.update(Path(__file__).with_name(f"{module}.py").read_bytes())
    version = importlib.metadata.version(DISTRIBUTIONS[package])
    return CACHE / f"{package}-{version}-{rule.hexdigest()[:12]}.json"


def examine(package, share):
    """Examine the package's candidates until its draws are full, or none is left."""
    wanted = 2 * share if package in IN_BOTH_DRAWS else share
    path = cache_file(package)
    if path.exists():
        known = json.loads(path.read_text())
    else:
        known = dict.fromkeys(sorted(documented_functions(package), key=seeded_hash))

    examination = Examination(len(known), {})
    for name in known:
        if len(examination.kept) == wanted:
            break
        if known[name] is None:
            # Importing before the fork spares each later fork the import.
            function_named(name)
            verdicts, _ = run_isolated(functools.partial(judge, name), SECONDS_FOR_THE_EXAMPLES)
            known[name] = verdicts[0] if verdicts else BROKEN
        examination.verdicts[name] = known[name]

    CACHE.mkdir(exist_ok=True)
    path.write_text(json.dumps(known, indent=1))
    return examination


def drawn(package, draw, share=SHARE):
    """Return the names that a package gives to a draw. The draws are disjoint at any share."""
    kept = examine(package, share).kept
    if package in IN_BOTH_DRAWS:
        return kept[draw - 1 :: 2]
    return kept
