"""The text of the helpers that a patch may add to a file, by their names. `names.Names.helper` adapts them to it."""

from poseidon_lab.calls.printing.helpers import by_name

SUPPORT = by_name('''
def _fma(a, b, c):
    """Return a * b + c as if the product were not rounded, by Dekker's and Knuth's exact steps."""
    product = a * b
    a_high = 134217729.0 * a - (134217729.0 * a - a)
    b_high = 134217729.0 * b - (134217729.0 * b - b)
    a_low, b_low = a - a_high, b - b_high
    lost = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total = product + c
    part = total - product
    return total + (((product - (total - part)) + (c - part)) + lost)


def _fma32(a, b, c):
    """Return a * b + c in binary32, without rounding the product."""
    return np.float32(np.float64(a) * b + c)


def _at_each(function, x):
    """Apply a function of `math` to each element of an array, with NaN where it raises."""
    result = np.empty_like(x)
    for index, element in np.ndenumerate(x):
        try:
            result[index] = function(element)
        except (OverflowError, ValueError):
            result[index] = np.nan
    return result


def _or_else(as_written, *dtypes, keeps_floats=False):
    """Make a function of code that returns a result and where it holds. The rest is left to `as_written`."""

    def decorate(new):
        def guarded(*operands):
            numbers = (int, float, np.number)
            is_plain = all(type(x) is np.ndarray or isinstance(x, numbers) for x in operands)
            if not is_plain or np.result_type(*operands) not in dtypes:
                return as_written(*operands)
            with np.errstate(all="ignore"):
                result, holds = new(*(np.asarray(x, np.result_type(x, 1.0)) for x in operands))
            if np.all(holds):
                result = np.full(np.broadcast(*operands).shape, result, dtypes[0])[()]
                is_python = keeps_floats and all(type(x) in (int, float) for x in operands)
                return float(result) if is_python else result
            old = as_written(*operands)
            return np.where(holds, result, old) if np.any(holds) else old

        return guarded

    return decorate


def _finite(result):
    """Raise an error at a number that is not finite, since Python's own arithmetic may have raised one."""
    for part in result if isinstance(result, (tuple, list)) else [result]:
        if isinstance(part, float) and not math.isfinite(part):
            raise FloatingPointError
    return result


def _python_numbers(result):
    """Return a result with Python's numbers in the place of NumPy's."""
    if type(result) in (tuple, list):
        return type(result)(_python_numbers(part) for part in result)
    return result.item() if isinstance(result, np.generic) else result


def _add(total, lost, term):
    """Add a term to a running sum. `lost` carries what rounding has left out of the sum so far."""
    rounded = total + term
    if not isinstance(rounded, float) or not abs(rounded) < 1e300:
        return rounded, 0.0
    part = rounded - total
    lost += (total - (rounded - part)) + (term - part)
    total = rounded + lost
    return total, lost - (total - rounded)


def _add_product(total, lost, a, b):
    """Add a * b to a running sum, together with the product's own rounding error."""
    product = a * b
    if isinstance(product, float) and abs(a) < 1e150 and abs(b) < 1e150:
        lost += _fma(float(a), float(b), -product)
    return _add(total, lost, product)


def _sum(terms):
    """Return the built-in sum of the terms, rounded only once if they are floats."""
    terms = list(terms)
    total = sum(terms)
    if isinstance(total, float) and all(abs(term) < 1e290 for term in terms):
        return type(total)(math.fsum(terms))
    return total


def _array_sum(terms, as_written):
    """Return the sum of an array of floats, rounded only once, or else what `as_written` gives."""
    if type(terms) is np.ndarray and terms.dtype in ("float32", "float64") and terms.size:
        if float(np.max(np.abs(terms))) < 1e290:
            return terms.dtype.type(math.fsum(terms.ravel().tolist()))
    return as_written(terms)


def _array_mean(terms, as_written):
    """Return the mean of an array of floats, from a sum that is rounded only once."""
    if type(terms) is np.ndarray and terms.dtype in ("float32", "float64") and terms.size:
        if float(np.max(np.abs(terms))) < 1e290:
            return terms.dtype.type(math.fsum(terms.ravel().tolist()) / terms.size)
    return as_written(terms)


def _dot(a, b, as_written):
    """Return the dot product of two vectors of floats, rounded only once, or else what `as_written` gives."""
    are_vectors = type(a) is type(b) is np.ndarray and a.shape == b.shape == (a.size,) and a.size
    if are_vectors and a.dtype == b.dtype and a.dtype in ("float32", "float64"):
        x, y = np.asarray(a, float), np.asarray(b, float)
        if np.max(np.abs(x)) < 1e140 and np.max(np.abs(y)) < 1e140:
            return a.dtype.type(math.fsum((x * y).tolist() + _fma(x, y, -(x * y)).tolist()))
    return as_written(a, b)
''')
