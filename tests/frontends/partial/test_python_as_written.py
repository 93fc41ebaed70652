"""Python as libraries write it: whatever is fixed is simply run, and the drop-in does what the function does."""

import collections
import contextlib
import dataclasses
import enum
import functools
import itertools
import math
import operator
import typing
import warnings

import numpy as np
import pytest
from drop_ins import Pair, read, served

from poseidon_lab.errors import LabError
from poseidon_lab.ir.instructions import Branch, Check

X = np.array([0.5, -1.25, 2.0, 3.5, -0.75])
OTHER_VECTORS = [np.linspace(-2, 3, length) for length in (0, 1, 2, 23)]
ON_VECTORS = []
ON_NUMBERS = []


def on_vectors(function):
    ON_VECTORS.append(function)
    return function


def on_numbers(function):
    ON_NUMBERS.append(function)
    return function


def count(kind, function, *args, **kwargs):
    body = read(function, *args, **kwargs).kernel.body
    return sum(isinstance(instr, kind) for instr in body.instructions())


def is_pointwise(function, *args):
    return read(function, *args).interface.is_pointwise


# Arguments and fixed values


def with_options(x, scale=2.0, *rest, mode="plain", shift=None, negate=False, **extra):
    y = x * scale + sum(rest) + extra.get("offset", 0)
    if shift is not None:
        y = y - shift
    if mode.lower().startswith("sq"):
        y = y * y
    elif mode not in ("plain", "none"):
        raise ValueError(f"unknown mode {mode!r}")
    return -y if negate else y


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((), {}),
        ((3.0, 1.0, 2.0), {}),
        ((), {"mode": "Square", "negate": True}),
        ((), {"shift": 0.5, "offset": 4.0}),
    ],
)
def test_options_are_run_and_leave_no_branch(args, kwargs):
    served(with_options, X, *args, **kwargs).serves(X[:2], *args, **kwargs)
    assert count(Branch | Check, with_options, 1.5, *args, **kwargs) == 0


def test_a_call_with_other_fixed_values_goes_to_the_original():
    pair = served(with_options, X, mode="square")
    pair.hands_over(X, mode="plain").hands_over(X, mode="cubic").hands_over(
        X.astype(np.float32), mode="square"
    )


def by_type(x):
    if isinstance(x, list | tuple):
        return [by_type(each) for each in x]
    if isinstance(x, dict):
        return {key: by_type(each) for key, each in x.items()}
    if not hasattr(x, "dtype"):
        return x + 1 if type(x) is float else x * 0.5
    if np.isscalar(x):
        return x * 3
    if x.dtype == np.float32 or np.issubdtype(x.dtype, np.integer):
        return x / 4
    return x.T if x.ndim > 1 else x * np.finfo(x.dtype).eps


def test_types_ranks_and_dtypes_are_known():
    values = [1.5, 3, np.float32(2), X, X.astype(np.float32), np.arange(4), np.outer(X, X[:2]), np.array(2.0)]
    served(by_type, {"all": values, "pair": (1.0, 2j)})


def converting(x):
    is_scalar = np.ndim(x) == 0
    y = np.atleast_1d(np.asarray(x, dtype=float)) ** 2
    return y[0] if is_scalar else y


@pytest.mark.parametrize("x", [1.5, 2, [1.0, 2.0], (1, 2.5), [[1.0], [2.0]], [0.5] * 20, X, np.arange(3)])
def test_anything_like_an_array_is_converted(x):
    served(converting, x)


@on_vectors
def array_api_namespace(x):
    xp = x.__array_namespace__()
    return xp.sum(xp.exp(-xp.abs(x)), dtype=xp.float64) + xp.ones_like(x, device=x.device)


class Mode(enum.Enum):
    ADD = 1
    SCALE = 2


@on_numbers
def dispatch_by_dict_enum_and_match(x, y):
    table = {"add": operator.add, "hypot": math.hypot}
    total = table["add"](x, y) + table.get("hypot")(x, y)
    for mode in Mode:
        match mode:
            case Mode.ADD:
                total += x
            case _:
                total *= mode.value
    return total


# Validation, warnings and exceptions


def validated(x, width):
    if width <= 0:
        raise ValueError(f"the width {width} is not positive")
    assert x.ndim == 1
    if np.any(x > 100) or not np.isfinite(x).all():
        raise OverflowError("x is %s" % x)  # noqa: UP031
    return x / width


def test_validation_raises_as_the_original_does():
    pair = served(validated, X, 2.0).serves(X[:0], 1.0)
    pair.hands_over(X, -1.0).hands_over(X[:0], -1.0).hands_over(X * 100, 1.0).hands_over(X * np.nan, 1.0)


def test_an_argument_is_written_once_if_validation_fails_afterwards():
    def late(x):
        x += 1
        if x.sum() > 100:
            raise ValueError("too large")

    served(late, X).hands_over(X + 100)


def test_a_call_that_would_warn_goes_to_the_original():
    def warning(x):
        if x < 0:
            warnings.warn("x is negative", stacklevel=2)
        return abs(x) ** 0.5

    pair = served(warning, 2.0).hands_over(-2.0)
    with pytest.warns(UserWarning, match="x is negative"):
        pair.drop_in(-1.0)


@on_vectors
def inside_errstate(x):
    with np.errstate(divide="ignore", invalid="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.where(x > 0, np.log(x), 1 / x)


@on_numbers
def catching_fixed_exceptions(x, y):
    try:
        length = len(x)
    except TypeError:
        length = 1
    with contextlib.suppress(KeyError):
        y = {}["missing"]
    try:
        import a_module_that_is_missing  # noqa: F401
    except ImportError:
        y = y + 1
    return x * length + y


@on_numbers
def catching_run_time_exceptions(x, y):
    def checked(value):
        if value < 0:
            raise ValueError("negative")
        return value

    steps = 0.0
    try:
        result = checked(x) / y
    except ZeroDivisionError:
        result = 7.0
    except (KeyError, ValueError):
        result = -1.0
    else:
        steps += 10
    finally:
        steps += 1
    return result, steps


@on_numbers
def cleaning_up_after_jumps(x, y):
    total = 0.0
    for step in range(3):
        try:
            if x > step:
                continue
            if y > step:
                break
            if x < -1:
                return total
        finally:
            total += x
    return total


@on_numbers
def telling_exceptions_apart(x, y):
    try:
        if x > 1:
            raise KeyError("first")
        if y > 1:
            raise IndexError(2)
        if y < 0:
            raise IndexError(3)
    except LookupError as error:
        return x if isinstance(error, KeyError) else y * error.args[0]
    return 0.0


class NotConverged(Exception):
    def __init__(self, residual):
        super().__init__("not converged")
        self.residual = residual

    def __repr__(self):
        return f"NotConverged({self.residual})"


@on_numbers
def catching_an_exception_with_attributes(x, y):
    try:
        if x > y:
            raise NotConverged(x - y)
    except NotConverged:
        return y
    return x


def test_a_caught_error_of_math_is_not_missed():
    def guarded(x):
        try:
            return math.log(x)
        except ValueError:
            return -1.0

    pair = served(guarded, 2.0)
    pair.compare(-1.0)
    pair.compare(0.0)


def test_a_caught_index_error_is_not_missed():
    def guarded(x, indices):
        try:
            x[indices]
        except IndexError:
            return -x
        return x * 2

    served(guarded, X, np.array([1, 2])).compare(X, np.array([1, 9]))


class Counting:
    count = 0

    def __enter__(self):
        self.count += 1
        return self.count

    def __exit__(self, *exception):
        pass


def test_a_context_manager_sees_the_exception():
    class Ignoring:
        def __enter__(self):
            return self

        def __exit__(self, kind, error, traceback):
            return kind is ValueError

    def ignoring(x):
        with Ignoring():
            if x < 0:
                raise ValueError
            x = x * 2
        return x

    def also_catching(x):
        try:
            return ignoring(x)
        except ValueError:
            return x * 3

    served(ignoring, 1.0).compare(-1.0)
    served(also_catching, 1.0).compare(-1.0)


# Comprehensions, generators and closures


@on_numbers
def comprehensions(x, y):
    powers = [x**k for k in range(4) if k != 2]
    table = {name: value * y for name, value in zip("abc", powers)}
    grid = [[a * b for a in powers] for b in (x, y)]
    first, *others = (total := sum(row) for row in grid)
    return table, grid, first, others, total, {len(row) for row in grid}


@on_numbers
def builtins_on_sequences(x, y):
    values = [x, y, 1.0]
    ordered = sorted(values, key=abs, reverse=True)
    product = functools.reduce(operator.mul, map(lambda v: v + 1, values))  # noqa: C417
    pairs = [a - b for a, b in itertools.pairwise(reversed(values))]
    return ordered, product, pairs, min(values), any(v > 1 for v in values), 0 < x <= y, x or y, divmod(x, 2)


@on_vectors
def generator_function(x):
    def powers(base, count):
        term = base
        for _ in range(count):
            yield term
            term = term * base
        yield from (base, -base)

    return sum(powers(x, 3))


@on_vectors
def first_item_and_running_totals(x):
    first = next((each for each in x if each > 1), np.float64(0))
    return first, np.array(list(itertools.accumulate(x, initial=first)))


@on_numbers
def closures(x, y):
    total = 0.0

    def add(term, weight=y):
        nonlocal total
        total += term * weight

    late = [lambda: k for k in (x, y)]  # noqa: B023
    early = [lambda k=k: k for k in (x, y)]
    y = y + 1
    for each in late + early:
        if each() > 0:
            add(each())
    return total


def generator_that_writes(x):
    def steps(state):
        for _ in range(3):
            state += 1
            yield state

    return [state.sum() for state in steps(x.copy())]


def generator_that_is_left_early(x):
    def steps():
        for position in range(3):
            x[position] = 0
            yield position

    for position in steps():
        if position == 1:
            break
    return x.sum()


def generator_whose_source_is_written(x):
    for position, value in enumerate(x[i] * 2 for i in range(3)):
        x[position + 1] = value


def generator_whose_source_is_written_in_a_run_time_loop(x):
    for position, value in enumerate(each * 2 for each in x[:-1]):
        x[position + 1] = value


def generator_whose_variable_is_rebound(x):
    scale = 1.0
    terms = (x * scale for _ in range(2))
    scale = 5.0
    return sum(terms)


def map_whose_source_is_written(x):
    for position, value in enumerate(map(abs, x[:-1])):
        x[position + 1] = value


def generator_used_twice(x):
    terms = (each * 2 for each in x)
    return sum(terms) + sum(terms)


def zip_used_twice(x):
    pairs = zip(x, x[::-1])
    return sum(a * b for a, b in pairs) + sum(a for a, _ in pairs)


def iterator_advanced_in_a_branch(x):
    weights = iter([1.0, 2.0, 3.0])
    if x[0] < 0:
        next(weights)
    return x * next(weights)


def iterator_used_up_in_a_loop(x):
    weights = iter([1.0, 2.0, 3.0])
    total = 0.0
    for each in x:
        for weight in weights:
            total += weight * each
    return total


def iterator_left_early(x):
    weights = iter([1.0, 2.0, 3.0])
    for weight in weights:
        if x[0] < weight:
            break
    return x * sum(weights)


def counter_in_a_loop(x):
    queue = collections.deque([1.0, 2.0, 3.0])
    total = 0.0
    for each in x:
        total += each * queue[0]
        queue.rotate(1)
    return total


def random_numbers_in_a_loop(x):
    rng = np.random.default_rng(0)
    total = 0.0
    for each in x:
        total += each * rng.random()
    return total


def text_of_a_number(x):
    return x * len(f"{x[0]:.2f}") + (str(x[0]) == "0.5")


def number_from_text(x):
    return x * float(f"{x[0]:.1f}")


def list_changed_by_compiled_code(x):
    import heapq

    heap = [1.0, 2.0, 3.0]
    if x[0] < 0:
        heapq.heappop(heap)
    return x * heap[0]


def fixed_object_changed_in_a_branch(x):
    counts = collections.Counter()
    if x[0] < 0:
        counts.update("aa")
    return x * (1 + counts["a"])


def two_names_for_a_chosen_list(x):
    if x[0] < 0:
        first = second = [1.0]
    else:
        first = second = [2.0]
    first[0] = x[1]
    return second[0]


def two_names_for_a_list_in_a_loop(x):
    first = second = [1.0]
    for each in x:
        first[0] += each
        first = [second[0]]
    return first[0], second[0]


def row_chosen_and_then_changed(x):
    table = [[1.0, 2.0], [3.0, 4.0]]
    row = table[int(x[0] > 0)]
    table[1][0] = 7.0
    return x * row[0]


def two_names_from_the_second_iteration_on(x):
    first, second = Body(x[0]), Body(x[1])
    for each in x:
        first.position += each
        second = first
    first.position += 1
    return first.position + 2 * second.position


def context_manager_in_a_loop(x):
    manager = Counting()
    total = x[0]
    for each in x:
        with manager as count:
            total += each * count
    return total


def warnings_as_exceptions(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return np.log(x * x * x[0])
        except RuntimeWarning:
            return x


def identity_of_a_chosen_array(x):
    y = x if x[0] > 0 else -x
    return x * 2 if y is x else x * 3


@on_numbers
def integer_or_float(x, y):
    scale = 1 if x > 0 else 0.5
    if y > 0:
        scale = y
    return x * 2 if isinstance(scale, int) else x * 3


@pytest.mark.parametrize(
    "function",
    [
        generator_that_writes,
        generator_that_is_left_early,
        generator_whose_source_is_written,
        generator_whose_source_is_written_in_a_run_time_loop,
        generator_whose_variable_is_rebound,
        map_whose_source_is_written,
        generator_used_twice,
        zip_used_twice,
        iterator_advanced_in_a_branch,
        iterator_used_up_in_a_loop,
        iterator_left_early,
        counter_in_a_loop,
        random_numbers_in_a_loop,
        text_of_a_number,
        number_from_text,
        list_changed_by_compiled_code,
        fixed_object_changed_in_a_branch,
        two_names_for_a_chosen_list,
        two_names_for_a_list_in_a_loop,
        row_chosen_and_then_changed,
        two_names_from_the_second_iteration_on,
        context_manager_in_a_loop,
        warnings_as_exceptions,
        identity_of_a_chosen_array,
    ],
)
def test_hidden_state_is_followed_or_refused(function):
    try:
        pair = Pair(function, X, exact_types=False)
    except LabError as refusal:
        assert "cannot follow" not in str(refusal)
        return
    pair.compare(-X)
    pair.compare(OTHER_VECTORS[-1])


# Classes


class Point(typing.NamedTuple):
    x: float
    y: float = 1.0

    def norm(self):
        return math.hypot(*self)


@dataclasses.dataclass(frozen=True)
class Vector:
    x: float
    y: float
    tags: list = dataclasses.field(default_factory=list)

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return dataclasses.replace(self, x=factor * self.x, y=factor * self.y)

    @property
    def area(self):
        return self.x * self.y

    @classmethod
    def diagonal(cls, length):
        return cls(length, length)

    @staticmethod
    def half(value):
        return value / 2


@on_numbers
def named_tuples(x, y):
    point = Point(x)._replace(y=y) if x > 0 else Point(y, x)
    return point, point.norm(), point._asdict()


class PointWithArea(Point):
    def __init__(self, x, y):
        self.area = x * y


def tuple_with_an_attribute(x, y):
    return PointWithArea(x + y, x - y)


def test_a_returned_tuple_keeps_its_attributes():
    result = served(tuple_with_an_attribute, 1.0, 2.0).drop_in(3.0, 5.0)
    assert (type(result), result, result.area) == (PointWithArea, (8.0, -2.0), -16.0)


@on_numbers
def other_warnings_as_exceptions(x, y):
    with warnings.catch_warnings():
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        return x * y


@on_numbers
def data_classes(x, y):
    vector = Vector(x, y) + y * Vector.diagonal(x)
    return vector, Vector.half(vector.area), dataclasses.astuple(vector)[:2]


@on_numbers
def comparing_data_classes(x, y):
    return x + 1 if Vector(x, 2.0) == Vector(y, 2.0) else x - 1


class Body:
    drag = 0.25

    def __init__(self, position):
        self.position = position
        self.time = 0.0
        self.steps = 0

    def force(self):
        return -self.position

    def step(self, dt):
        self.position += dt * self.force()
        self.time += dt
        self.steps += 1
        self.energy = (self.position**2).sum()
        return self.time


class DampedBody(Body):
    def force(self):
        return super().force() * self.drag


@pytest.mark.parametrize("kind", [Body, DampedBody])
def test_a_method_updates_its_object(kind):
    served(kind.step, kind(X), 0.1).serves(kind(OTHER_VECTORS[-1]), 0.5)


def test_a_bound_method_follows_its_object_from_call_to_call():
    ours, theirs = DampedBody(X.copy()), DampedBody(X.copy())
    for body in (ours, theirs):
        body.step(0.1)
    pair = Pair(DampedBody.step, ours, 0.1)
    for _ in range(3):
        assert pair.drop_in(ours, 0.25) == theirs.step(0.25)
    np.testing.assert_allclose(ours.position, theirs.position)
    assert (ours.steps, pair.drop_in.fallbacks) == (4, 0)


@on_vectors
def objects_made_inside(x):
    body = DampedBody(x * 2)
    for _ in range(len(x) + 1):
        body.step(0.125)
    return body.position, body.time, body.steps


# Wrappers


def doubling(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@on_numbers
@doubling
def decorated(x, y):
    return x - y


@functools.lru_cache
def coefficient(k):
    return 1 / math.factorial(k)


@functools.singledispatch
def magnitude(value):
    return abs(value)


@magnitude.register
def _(value: float):
    return value * value


@on_numbers
def cached_and_partial(x, y):
    term = functools.partial(with_options, scale=y, mode="square")
    return sum(coefficient(k) * term(x) for k in range(3))


@on_numbers
def single_dispatch(x, y):
    return magnitude(x) + y


def test_a_partial_is_explored():
    served(functools.partial(with_options, scale=3.0, negate=True), X).serves(X[:1])


def ramp(x, knee):
    if x < knee:
        return 0.0
    return x - knee


def test_np_vectorize():
    served(np.vectorize(ramp), X, 0.25).serves(OTHER_VECTORS[-1], 1.0)
    served(np.vectorize(ramp, otypes=[np.float32]), X, X[:, None])


def test_np_vectorize_takes_its_dtype_from_the_first_element():
    def clipped(x):
        return 0 if x < 0 else x

    served(np.vectorize(clipped), X).hands_over(-X)


def test_numba():
    numba = pytest.importorskip("numba")
    element = numba.vectorize(ramp)

    @numba.njit
    def total(x):
        result = 0.0
        for i in numba.prange(len(x)):
            result += element(x[i], 0.25)
        return result

    served(total, X).serves(X[:0])


def chebyshev(degree, x):
    if degree < 2:
        return x if degree else 1.0
    return 2 * x * chebyshev(degree - 1, x) - chebyshev(degree - 2, x)


def test_recursion_to_a_fixed_depth():
    served(chebyshev, 5, 0.3).serves(5, -0.9).compare(7, 0.3)


@on_numbers
def reflecting_recursion(x, y):
    return -reflecting_recursion(-x, y) if x < 0 else x * y


# Lists that grow


@on_vectors
def appending_in_a_loop(x):
    sums = [0.0]
    for each in x:
        if each > 0:
            sums.append(sums[-1] + each)
    return np.array(sums), len(sums)


@on_vectors
def filtering_into_an_empty_list(x):
    kept = []
    for each in x:
        if each > 0:
            kept.append(each)
    return kept, np.array([2 * each for each in x if each < 1])


@on_vectors
def using_a_list_as_a_stack(x):
    stack = []
    total = 0.0
    for each in x:
        if each > 0:
            stack.extend([each, total])
        elif stack:
            total += stack.pop()
    return np.array(stack) + total


@on_vectors
def appending_arrays(x):
    state = np.array([1.0, 0.0])
    path = [state]
    for each in x:
        state = state + each * state[::-1]
        path.append(state)
    return path


def test_appending_in_a_while_loop():
    def halving(x):
        values = []
        while x > 1:
            x = x / 2
            values.append(x)
        return values

    served(halving, 20.0).serves(0.5).serves(1000.0)


def test_an_empty_list_of_arrays_has_one_axis():
    def rows(x):
        return np.array([each * np.ones(2) for each in x])

    served(rows, X).compare(X[:0])


def test_an_empty_list_of_integers_gives_floats():
    def positions(x):
        return np.array([i for i in range(len(x)) if x[i] > 0])

    served(positions, X).compare(-abs(X))


# Values from outside

GAIN = 2.0
WEIGHTS = np.array([1.0, 2.0])
SETTINGS = {"offset": 1.0}


def gain():
    return GAIN


def uses_globals(x, table=SETTINGS):
    return x * gain() + WEIGHTS[1] + table["offset"] + Body.drag


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setitem(globals(), "GAIN", 3.0),
        lambda patch: patch.setitem(globals(), "gain", lambda: 5.0),
        lambda patch: patch.setitem(globals(), "WEIGHTS", WEIGHTS + 1),
        lambda patch: patch.setitem(SETTINGS, "offset", 2.0),
        lambda patch: patch.setattr(Body, "drag", 0.5),
    ],
)
def test_a_changed_global_is_noticed(change, monkeypatch):
    pair = served(uses_globals, X)
    change(monkeypatch)
    pair.compare(X)


def test_a_changed_closure_cell_or_array_is_noticed():
    scale = 2.0
    weights = np.ones(2)
    pair = served(lambda x: x * scale * weights[0], X)
    weights[0] = 3
    pair.hands_over(X)
    weights[0] = 1
    pair.serves(X)
    scale = 4.0
    pair.hands_over(X)


@pytest.mark.parametrize("update", [operator.iadd, operator.isub, operator.imul, operator.itruediv])
@pytest.mark.parametrize("operand", [lambda x: x[:2], lambda x: np.asarray(x[2]), lambda x: 1 / x[:1]])
def test_a_list_that_is_updated_with_an_array_becomes_one(update, operand):
    def updated(x):
        items = [x[0], x[1]]
        return update(items, operand(x)), items

    served(updated, X)


def test_a_list_argument_is_divided_by_a_numpy_scalar():
    def normalized(axis):
        axis /= np.linalg.norm(axis)
        return axis

    served(normalized, [1.0, 2.0, 2.0]).serves([3.0, 0.0, 4.0])


def test_values_are_placed_in_an_array_of_no_axes():
    def placed(x):
        result = np.full((), -1.0)
        np.place(result, x > 0, np.atleast_1d(x * x))
        other = np.zeros(())
        np.put(other, [0], [x])
        return result[()], other[()]

    served(placed, 2.0).serves(-2.0)


def test_nested_lists_are_chained():
    served(lambda x, y: math.prod(itertools.chain.from_iterable([[x, 3], (x + y,)])), 1.5, 2.0).serves(
        -1.0, 4.0
    )


def test_a_changed_sign_of_zero_is_noticed():
    zero = 0.0
    pair = served(lambda x: np.copysign(x, zero), X)
    zero = -0.0
    pair.hands_over(X)


def test_a_changed_class_attribute_or_method_is_noticed(monkeypatch):
    pair = served(DampedBody.step, DampedBody(X), 0.1)
    with monkeypatch.context() as patch:
        patch.setattr(Body, "drag", 0.5)
        pair.compare(DampedBody(X), 0.1)
    monkeypatch.setattr(DampedBody, "force", lambda self: self.position)
    pair.compare(DampedBody(X), 0.1)


def test_a_changed_attribute_of_a_global_object_is_noticed():
    bodies = [Body(2.0)]
    body = Body(3.0)

    def pulled(x):
        return x * body.force() + sum(each.position for each in bodies)

    pair = served(pulled, X)
    body.position = 4.0
    pair.compare(X)
    body.position = 3.0
    bodies[0].position = 5.0
    pair.compare(X)


# All the functions above that are marked


@pytest.mark.parametrize("function", ON_VECTORS)
def test_on_vectors(function):
    pair = served(function, X)
    for x in OTHER_VECTORS:
        pair.serves(x)


@pytest.mark.parametrize("function", ON_NUMBERS)
def test_on_numbers(function):
    pair = served(function, 1.5, 2.0)
    for x, y in itertools.product((-2.0, 0.0, 0.5, 2.0), repeat=2):
        pair.serves(x, y)


# Pointwise kernels


def by_masks(x, y):
    result = np.zeros_like(x)
    small = np.abs(x) < 1
    result[small] = x[small] * y[small]
    result[~small] = 1 / x[~small]
    result[y < 0] += 1
    return result


def by_where(x, y):
    return np.where(x > y, np.sqrt(np.abs(x)), np.clip(y, 0, 1)), x > 0


def with_validation(x, y):
    if np.any(x > 100) or not (y < 100).all():
        raise ValueError("too large")
    return x * y


def with_a_temporary(x, y):
    total = np.ones(x.shape)
    for k in range(1, 4):
        total *= x / k
        total += y
    return total


@pytest.mark.parametrize("function", [by_masks, by_where, with_validation, with_a_temporary])
def test_a_map_is_pointwise(function):
    assert is_pointwise(function, X, X[::-1])
    pair = served(function, X, X[::-1])
    for x in OTHER_VECTORS:
        pair.serves(x, 1 - x)
    pair.compare(X * 100, X)
    pair.compare(X, X[:1])


def raising_if_all(x):
    if np.all(x > 3):
        raise ValueError("all are large")
    return x * 2


def raising_unless_any(x):
    if not np.any(x > 3):
        raise ValueError("none is large")
    return x * 2


def shifting_between_masks(x):
    result = x.copy()
    result[x > 1] = x[x < 0]
    return result


def mask_changed_between_uses(x):
    y = x.copy()
    chosen = y[y > 1]
    y *= -2
    y[y > 1] = chosen
    return y


NOT_MAPS = {
    "a sum": lambda x: x / x.sum(),
    "the length": lambda x: x / len(x),
    "an element": lambda x: x - x[0],
    "a reversal": lambda x: x + x[::-1],
    "positions": lambda x: x * np.arange(x.size),
    "a selection": lambda x: x[x > 0],
    "a scan": np.cumsum,
    "a branch on any": lambda x: x * 2 if np.any(x > 3) else x,
    "the value of any": lambda x: x * np.any(x > 3),
    "a number beside the map": lambda x: (x * 2, x.max()),
    "a count": lambda x: x * len(x[x > 0]),
    "a write": lambda x: np.negative(x, out=x),
    "raising if all": raising_if_all,
    "raising unless any": raising_unless_any,
    "two masks": shifting_between_masks,
    "a changed mask": mask_changed_between_uses,
}


@pytest.mark.parametrize("name", NOT_MAPS)
def test_what_is_not_a_map_is_not_pointwise(name):
    function = NOT_MAPS[name]
    assert not is_pointwise(function, X)
    pair = served(function, X)
    for x in OTHER_VECTORS:
        pair.compare(x)
