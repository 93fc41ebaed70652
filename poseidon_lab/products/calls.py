"""The old names of `program.with_schemes`."""  # SHIM

from poseidon_lab.ir.nests import with_calls
from poseidon_lab.products.program import RaisedProduct

Call = RaisedProduct
__all__ = ["Call", "with_calls"]
