"""The reals in mpmath, as a second opinion on Arb's results from a library that shares no code with it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction

from poseidon_lab.forks import ProcessLock
from poseidon_lab.ir.operators import Operator
from poseidon_lab.ir.types import Type, round_to
from poseidon_lab.reference.arithmetic import UNDEFINED, Invalid, Undecided
from poseidon_lab.reference.reals import Real, Reals, dyadic

# To reduce an argument above 2 to this power, mpmath would need as many bits, or more memory than there is.
_MAX_ARGUMENT_EXPONENT = 2**16
# mpmath multiplies matrices in Python, so a larger product is left unconfirmed rather than waited for.
_MAX_MULTIPLY_ADDS = 2**21
# A number whose binary exponent is beyond this, either way, is outside the range of every format.
_BEYOND_EVERY_FORMAT = 2000
# mpmath's contexts share their caches of constants, which it updates in several steps.
_MPMATH_LOCK = ProcessLock()


class Mpmath(Reals):
    """Plain multiple precision in a private context. It cannot tell by itself that it is right."""

    def __init__(self) -> None:
        import mpmath

        self._context = mpmath.MPContext()
        super().__init__()

    @contextmanager
    def precision(self, bits: int) -> Iterator[None]:
        with _MPMATH_LOCK:
            self._context.prec = bits
            yield

    def number(self, value: float) -> Real:
        # Only NaN differs from itself. `math.isnan` would overflow on a huge integer.
        return self._context.mpf(value) if value == value else UNDEFINED

    def ratio(self, value: Fraction) -> Real:
        return self._context.mpf(value.numerator) / value.denominator

    def named(self, name: str) -> Real:
        constant = self._context.pi if name == "PI" else self._context.e
        # The unary plus evaluates mpmath's lazy constant at the working precision.
        return +constant

    def _operator(self, row: Operator) -> Callable[..., Real]:
        """Return the function that computes an operator, and raises Undecided at an operand too large for mpmath."""
        context = self._context
        may_reduce_argument = row.is_libm_call and not row.name.startswith("log")

        def compute(*operands: Real) -> Real:
            if any(operand is UNDEFINED for operand in operands):
                return UNDEFINED
            if may_reduce_argument and any(map(self._is_astronomical, operands)):
                raise Undecided
            try:
                result = row.mp(context, *operands)
            except (ArithmeticError, ValueError):
                return UNDEFINED
            # Outside a function's real domain, mpmath gives a complex number.
            return result if isinstance(result, context.mpf) else UNDEFINED

        return compute

    def _is_astronomical(self, value: Real) -> bool:
        """Tell whether a value is finite, but too large for mpmath to reduce as a function's argument."""
        return bool(_MAX_ARGUMENT_EXPONENT < self._context.mag(value) < math.inf)

    def matrix_product(self, a: list[list[Real]], b: list[list[Real]]) -> list[Real]:
        """Multiply two matrices, or raise Undecided if that would take too long."""
        if len(a) * len(b) * len(b[0]) > _MAX_MULTIPLY_ADDS:
            raise Undecided
        columns = list(zip(*b))
        return [self._context.fdot(row, column) for row in a for column in columns]

    def truncated(self, value: Real) -> int:
        if value is UNDEFINED:
            raise Invalid
        return int(value)

    def rounded(self, value: Real, type_: Type) -> float:
        """Round a number to the nearest float of a format. One far too large gives +inf, whatever its sign."""
        # mpmath's float() misrounds subnormals, and a second rounding to binary32 would be wrong too.
        context = self._context
        if not context.isfinite(value) or context.mag(value) > _BEYOND_EVERY_FORMAT:
            return math.inf
        if context.mag(value) < -_BEYOND_EVERY_FORMAT:
            return 0.0
        is_negative, mantissa, exponent, _ = value._mpf_
        size = dyadic(int(mantissa), exponent)
        return round_to(-size if is_negative else size, type_)
