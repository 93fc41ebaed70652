"""The textbook formulas for the parts of those complex functions whose definitions branch or rescale.

A definition takes care over overflow, and that hides its mathematics. So each call also notes these formulas in the
function, for the search to start from. The first operand is a + ib, and the second is c + id.
"""

_SQUARED_MODULUS = "(+ (* a a) (* b b))"
_SQUARED_DIVISOR = "(+ (* c c) (* d d))"
_LOG_OF_MODULUS = f"(* 1/2 (log {_SQUARED_MODULUS}))"
_TANH_DIVISOR = "(+ (* (sinh a) (sinh a)) (* (cos b) (cos b)))"
_TAN_DIVISOR = "(+ (* (sinh b) (sinh b)) (* (cos a) (cos a)))"

# Each ufunc has the formula of its real part, and that of its imaginary part unless the definition is as plain.
FORMULAS = {
    "numpy.divide": (
        f"(/ (+ (* a c) (* b d)) {_SQUARED_DIVISOR})",
        f"(/ (- (* b c) (* a d)) {_SQUARED_DIVISOR})",
    ),
    "numpy.reciprocal": (f"(/ a {_SQUARED_MODULUS})", f"(/ (- b) {_SQUARED_MODULUS})"),
    "numpy.exp": ("(* (exp a) (cos b))", "(* (exp a) (sin b))"),
    "numpy.expm1": ("(- (* (exp a) (cos b)) 1)", "(* (exp a) (sin b))"),
    "numpy.log": (_LOG_OF_MODULUS,),
    "numpy.log2": (f"(/ {_LOG_OF_MODULUS} (log 2))",),
    "numpy.log10": (f"(/ {_LOG_OF_MODULUS} (log 10))",),
    "numpy.log1p": ("(* 1/2 (log (+ (* (+ 1 a) (+ 1 a)) (* b b))))",),
    "numpy.sinh": ("(* (sinh a) (cos b))", "(* (cosh a) (sin b))"),
    "numpy.cosh": ("(* (cosh a) (cos b))", "(* (sinh a) (sin b))"),
    "numpy.tanh": (f"(/ (* (sinh a) (cosh a)) {_TANH_DIVISOR})", f"(/ (* (sin b) (cos b)) {_TANH_DIVISOR})"),
    "numpy.sin": ("(* (sin a) (cosh b))", "(* (cos a) (sinh b))"),
    "numpy.cos": ("(* (cos a) (cosh b))", "(- (* (sin a) (sinh b)))"),
    "numpy.tan": (f"(/ (* (sin a) (cos a)) {_TAN_DIVISOR})", f"(/ (* (sinh b) (cosh b)) {_TAN_DIVISOR})"),
}
