"""Views, in-place updates and temporaries behave as NumPy's do."""

import numpy as np
import pytest
from drop_ins import Pair, served

from poseidon_lab.errors import LabError

SERVED = []
SERVED_OR_REFUSED = []


def compiles(function):
    SERVED.append(function)
    return function


def may_be_refused(function):
    SERVED_OR_REFUSED.append(function)
    return function


def arguments(function, length, seed=0):
    """Return a value for each parameter by its name: vectors, square matrices, indices, or a count."""
    rng = np.random.default_rng([length, seed])
    makers = {
        "x": lambda: rng.normal(size=length),
        "y": lambda: rng.normal(size=length),
        "A": lambda: rng.normal(size=(length, length)),
        "indices": lambda: rng.integers(-length, max(length, 1), 2 * length),
        "steps": lambda: length - seed % 2 * length // 2,
    }
    code = function.__code__
    return [makers[name]() for name in code.co_varnames[: code.co_argcount]]


# Views


@compiles
def writing_through_views(x, A):
    inner = x[1:-1]
    inner[::2] *= 2
    A.T[0] = x
    A[..., None][::-1, 1, 0] += x
    A.reshape(-1)[::3] = 0
    return inner.sum()


@compiles
def writing_through_rows(A):
    for row in A:
        row -= row.mean()


@compiles
def writing_to_parts_of_complex_numbers(x, y):
    z = x + 1j * y
    real = z.real
    z *= 1j
    z.imag[1:] = real[:-1]
    return z, real * 2


@compiles
def copies_are_apart(x, A):
    copies = x.copy(), np.array(x), x.astype(float), x[[0, 1]], A.flatten(), +x, x * 1
    same = np.asarray(x), x.astype(float, copy=False), x.view(), np.atleast_2d(x), A.ravel()
    x += 1
    A += 1
    return copies, [each * 2 for each in same]


@compiles
def ravel_of_a_strided_vector_is_a_copy(x):
    x[::2].ravel()[0] = 7.0
    return x * 2


@compiles
def views_and_copies_from_numpys_functions(A):
    windows = np.lib.stride_tricks.sliding_window_view(A, 2, axis=0)
    views = (
        np.diag(A),
        A.diagonal(1),
        np.einsum("ij->ji", A),
        A.conj(),
        np.flip(A),
        np.split(A, [1])[1],
        windows,
    )
    copies = A.flat[1:3], np.conj(A), np.roll(A, 0), np.tile(A, 1), np.diag(A[0])
    A += 1
    np.einsum("ii->i", A)[:] *= 2
    return [each * 2 for each in views], copies


@compiles
def like_an_array_of_fixed_shape(x):
    triple = np.zeros_like(x, shape=3)
    triple[1] = x[0]
    return triple


@compiles
def array_without_axes(x):
    total = np.zeros(())
    alias = total
    for each in x:
        total += each
    first = x[0, ...]
    x[0] = 5
    return alias * 1, first * 1


@may_be_refused
def reshape_of_a_transposed_result_is_a_copy(A):
    B = A.T * 2
    B.reshape(-1)[1] = 7.0
    return B


@may_be_refused
def reshape_of_a_fortran_array_is_a_copy(A):
    B = np.zeros(A.shape, order="F")
    B.ravel()[1] = A[0, 0]
    return B


@may_be_refused
def ascontiguousarray_of_a_transposed_result_is_a_copy(A):
    B = A.T + 1
    np.ascontiguousarray(B)[0] = 7.0
    return B


@may_be_refused
def asfortranarray_is_a_copy(A):
    np.asfortranarray(A)[0] = 7.0
    return A * 2


@may_be_refused
def asarray_in_another_order_is_a_copy(A):
    np.asarray(A.T, order="C")[0] = 7.0
    return A * 2


@may_be_refused
def transposing_twice_is_contiguous(A):
    np.ascontiguousarray(A.T.T)[0] = 7.0
    return A * 2


# Overlap


@compiles
def overlapping_assignments(x, y, A):
    x[1:] = x[:-1]
    y[:-1] += y[1:]
    x[:] = x[::-1]
    y -= y[0]
    A += A.T
    A[1:-1, 1:-1] = (A[:-2, 1:-1] + A[2:, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:]) / 4


@compiles
def broadcasting_a_part_of_the_target(A):
    A -= A[0]
    A /= A[:, -1:] + 10
    A[:] = A[1]


@compiles
def swapping_rows(A):
    A[[0, 1]] = A[[1, 0]]
    A[1], A[2] = A[2], A[1]
    A[0, 0], A[1, 1] = A[1, 1], A[0, 0]


@compiles
def results_into_out(x, y, A):
    np.add(x[:-1], x[1:], out=x[1:])
    same = np.multiply(x, 2, y)
    np.sqrt(x, out=y, where=x > 0)
    np.matmul(A, A, out=A)
    np.sum(A, axis=0, out=A[0])
    np.cumsum(x[::-1], out=x)
    return same is y


# Formulas whose sources are written later


@compiles
def source_written_after_the_formula(x, y):
    doubled = x * 2
    chained = doubled + y
    x[:] = 0
    y += chained
    return doubled, chained


@compiles
def source_written_later_in_a_loop(x):
    before = x + 1
    for i in range(1, len(x)):
        x[i] = before[i - 1]


@compiles
def source_written_in_a_branch(x, y):
    before = x - y
    if x[0] > 0:
        y[:] = 1
    return before


@compiles
def indices_and_mask_written_after_the_gather(x, indices):
    mask = x > 0
    picked = x[indices], x[mask]
    indices[:] = 0
    mask[:] = False
    x *= 2
    return picked


@compiles
def constant_array_written_after_the_formula(x):
    weights = np.array([1.0, 2.0, 3.0])
    before = x[:, None] * weights
    weights[0] = 5.0
    view = weights[1:]
    view += x[0]
    return before, weights


# Rebinding in loops and branches


@compiles
def swapping_two_buffers(x, steps):
    new = np.zeros_like(x)
    for _ in range(steps):
        new[1:-1] = (x[2:] + x[:-2]) / 2
        x, new = new, x
    return x * 1


@compiles
def rotating_three_buffers(x, y, steps):
    old, now, new = x.copy(), y.copy(), np.empty_like(x)
    for _ in range(steps):
        new[:] = now - old / 2
        old, now, new = now, new, old
    return old, now


@compiles
def keeping_the_previous_value(x, steps):
    previous = x
    for _ in range(steps):
        previous, x = x, x[::-1] / 2 + previous
    return x - previous


@compiles
def long_fixed_loop_of_formulas(x):
    for _ in range(5000):
        x = x / 2 + 1
    return x


@compiles
def rebinding_and_then_writing(x, steps):
    for _ in range(steps):
        x = np.roll(x, 1) / 2
        x[0] = 1
    return x * 1


@compiles
def starting_from_none(A):
    total = None
    for row in A:
        total = row if total is None else total + row
    return total


@compiles
def starting_from_zero(A):
    total = 0
    for row in A:
        total += row
    return total


@compiles
def keeping_the_best_row(A):
    best = A[0]
    for row in A:
        if row.sum() > best.sum():
            best = row
    return best * 1


@compiles
def choosing_and_then_writing_a_temporary(x, y):
    z = x * 2 if x[0] > 0 else y + 1
    z[0] = 0
    return z


@compiles
def flipping_a_copy_and_writing_it(x):
    z = x.copy()
    if z[0] < 0:
        z = -z
    z[1] += 1
    return z


@compiles
def while_test_on_arrays(x):
    change = np.ones_like(x)
    count = 0
    while np.abs(change).max() > 1e-3 and not (x > 100).any():
        change = (np.cos(x) - x) / 2
        x = x + change
        count += 1
    return x, count


@compiles
def shrinking_until_one_is_left(x):
    rest = x * 1
    for _ in range(len(x)):
        rest = rest[rest > rest.min()] if len(rest) > 1 else rest
    return rest


@compiles
def iterating_only_the_unconverged(x):
    x = np.abs(x) * 10
    active = x > 1
    while active.any():
        x[active] /= 2
        active = x > 1
    return x


@may_be_refused
def writing_to_a_chosen_argument(x, y):
    chosen = x if x[0] > 0 else y
    chosen += 1


@may_be_refused
def writing_to_what_may_have_been_chosen(x, y):
    first = x * 2
    chosen = first if x[0] > 0 else y * 2
    first += 1
    return chosen


@may_be_refused
def writing_to_a_chosen_view_of_a_constant_array(x):
    table = np.zeros(4)
    part = table[:2] if x[0] > 0 else table[2:]
    part += x[1]
    return table + x[0]


@may_be_refused
def alias_that_takes_two_iterations_to_arrive(x, y, steps):
    first, second, third = x, y * 2, y * 3
    for _ in range(steps):
        second, third = third, first
    second += 1


@may_be_refused
def alias_that_arrives_through_a_branch(x, y, steps):
    first, second, third = x, y * 2, y * 3
    for _ in range(steps):
        if y.max() > 0:
            second, third = third, first
    second += 1
    return y * 2


@may_be_refused
def appending_an_array_that_is_written(x, steps):
    history = []
    for _ in range(steps):
        x += 1
        history.append(x)
    return np.array(history)


@may_be_refused
def writing_to_an_item_of_a_grown_list(x, steps):
    first = x * 2
    history = [first]
    for _ in range(steps):
        history.append(history[-1] + 1)
    history[0][0] = 7.0
    return first


@may_be_refused
def replacing_an_item_that_has_a_name(x, steps):
    history = [x * 2]
    for _ in range(steps):
        history.append(history[-1] + 1)
    first = history[0]
    history[0] = x
    return first * 1


@may_be_refused
def appending_one_array_twice(x, steps):
    history = [x * 2]
    for _ in range(steps):
        history.append(history[-1])
    history[-1] += 1
    return np.array(history)


@may_be_refused
def appending_while_iterating(x):
    values = list(x)
    for value in values:
        if value > 0.5:
            values.append(value / 2)
    return np.array(values)


@may_be_refused
def growing_an_array(x):
    found = np.zeros(0)
    for each in x:
        found = np.append(found, each)
    return found


# Masks and arrays of indices


@compiles
def masks_read_and_written(x, y, A):
    x[x < 0] = y[x < 0]
    y[y > x] *= 2
    A[x > 0.5] = y
    A[:, y > 0] += 1
    A[A > 1] = -A[A > 1]
    return A[x > 0.5], A[A < 0].sum()


@compiles
def repeated_indices(x, y, indices):
    x[indices] += 1
    y[indices] = np.arange(len(indices))
    totals = np.zeros_like(x)
    np.add.at(totals, indices, x[indices])
    return totals


@compiles
def indices_that_are_the_target(indices):
    indices[indices] = indices[::-1]
    return indices * 0.5


@compiles
def indices_on_several_axes(A, indices):
    A[indices, indices[::-1]] -= 1
    return A[indices[:, None], indices], A[None][0, :, indices], A[1:, indices]


@compiles
def temporaries_of_run_time_shape(x):
    total = 0.0
    for i in range(len(x)):
        window = np.zeros(i + 1)
        window += x[: i + 1]
        positive = window[window > 0]
        total += np.outer(positive, window).sum()
    return total


@pytest.mark.parametrize("function", SERVED)
def test_the_kernel_does_what_numpy_does(function):
    pair = served(function, *arguments(function, 5))
    for seed in range(4):
        pair.serves(*arguments(function, 18, seed))
    pair.exact_types = False
    for length in (0, 1, 2):
        pair.compare(*arguments(function, length))


@pytest.mark.parametrize("function", SERVED_OR_REFUSED)
def test_doubtful_aliasing_is_never_wrong(function):
    try:
        pair = Pair(function, *arguments(function, 5))
    except LabError as refusal:
        assert "cannot follow" not in str(refusal)
        return
    for seed in range(4):
        pair.compare(*arguments(function, 6, seed))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_an_array_is_copied_only_if_it_shares_memory(dtype):
    def clipped(x):
        converted = np.asarray(x, dtype=np.float64)
        was_shared = np.may_share_memory(converted, x)
        if was_shared:
            converted = converted.copy()
        converted[converted > 1] = 1
        return converted, was_shared

    served(clipped, np.array([0.5, 2.0], dtype)).compare(np.zeros(0, dtype))


def test_it_is_not_guessed_whether_views_share_memory():
    with pytest.raises(LabError, match="whether the two arrays share memory"):
        served(lambda x: x * np.shares_memory(x[::2], x[1::2]), np.ones(4))


def test_a_write_to_a_chosen_global_is_not_lost():
    table = np.zeros(3)

    def writing(x):
        chosen = table if x[0] > 0 else np.ones(3)
        chosen[0] = x[1]
        return chosen * 2

    with pytest.raises(LabError, match="outside the function"):
        served(writing, np.ones(3))


def test_the_order_of_an_argument_decides_whether_its_result_is_reshaped_in_place():
    def writing(A):
        B = A * 2
        B.reshape(-1)[1] = 7.0
        return B

    A = np.arange(9.0).reshape(3, 3)
    served(writing, A).compare(A.T)


def test_overlapping_arguments():
    def shifting(x, y):
        x += y
        return y * 2

    pair = served(shifting, np.ones(4), np.ones(4))
    ours, theirs = np.arange(5.0), np.arange(5.0)
    with pytest.warns(match="overlaps"):
        np.testing.assert_array_equal(pair.drop_in(ours[1:], ours[:-1]), shifting(theirs[1:], theirs[:-1]))
    np.testing.assert_array_equal(ours, theirs)
