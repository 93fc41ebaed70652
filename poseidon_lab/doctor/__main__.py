"""Runs the one check that is named, and prints its outcome as a line of JSON. `report` starts this."""

import json
import sys
from dataclasses import astuple

from poseidon_lab.doctor.report import attempt

# The newline sets the result apart from anything that a library has printed.
print("\n" + json.dumps(astuple(attempt(sys.argv[1]))))
