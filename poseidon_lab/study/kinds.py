"""Every kind of candidate. A new kind is one new file, and one line here."""

from poseidon_lab.candidates.approximating import fitted_approximations
from poseidon_lab.candidates.closed_forms import ClosedForm, closed_forms
from poseidon_lab.candidates.compensation import Compensation, compensated_sums
from poseidon_lab.candidates.full_range import FullRange, full_range_routines
from poseidon_lab.candidates.inlining.change import Inlining
from poseidon_lab.candidates.inlining.proposing import inlined_rewrites
from poseidon_lab.candidates.precision import Retyping, double_doubles, precision_sweeps
from poseidon_lab.candidates.proposal import Kind
from poseidon_lab.candidates.reductions.change import Restructuring
from poseidon_lab.candidates.reductions.proposing import reduction_rewrites
from poseidon_lab.candidates.rewrites import algebraic_rewrites
from poseidon_lab.candidates.rewriting import Rewriting
from poseidon_lab.candidates.storage import Storage, narrow_storage
from poseidon_lab.candidates.vector_reductions import VectorReduction, vector_reductions
from poseidon_lab.candidates.wide.change import Widening
from poseidon_lab.products.change import Raising

# The order is that of the rows of `study.candidates` and of the units L<i>, so a new kind goes at the end.
KINDS = (
    Kind(Rewriting, algebraic_rewrites),
    Kind(Compensation, compensated_sums),
    Kind(Retyping, precision_sweeps),
    Kind(Rewriting, fitted_approximations),
    Kind(Retyping, double_doubles),
    Kind(Storage, narrow_storage),
    Kind(Raising, propose=None),
    Kind(Restructuring, reduction_rewrites),
    Kind(ClosedForm, closed_forms),
    Kind(Widening, propose=None),
    Kind(Inlining, inlined_rewrites),
    Kind(FullRange, full_range_routines),
    Kind(VectorReduction, vector_reductions),
)
