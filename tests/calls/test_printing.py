"""The printed wrapper, round the printed Python of a kernel, against the original."""

import collections
import copy
import dataclasses
import enum
import functools
import inspect

import numpy as np
import pytest
from drop_ins import assert_same, read
from support import python_function

import poseidon_lab as lab
from poseidon_lab.calls.printing.wrapper import WrapperPrinter
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points

X = np.linspace(1, 2, 24)
Pair = collections.namedtuple("Pair", "low high")


def callee_for(function):
    """Return the JIT's code, called as a wrapper calls its kernel."""
    program = CpuProgram(function, optimize=False)

    def callee(*arguments):
        takes_arrays = any(param.rank for param in function.params)
        shape = () if takes_arrays else np.broadcast_shapes(*map(np.shape, arguments))
        arrays = {}
        for param, argument in zip(function.params, arguments, strict=True):
            assert argument.dtype == param.type.dtype
            assert not param.rank or argument.flags.c_contiguous
            arrays[param.name] = argument[None] if param.rank else np.broadcast_to(argument, shape).flatten()
        count = int(np.prod(shape))
        results = [np.empty(count, type_.dtype) for type_ in function.results]
        program.launch(Points(count, arrays), results)
        results = tuple(result.reshape(shape)[()] for result in results)
        return results[0] if len(results) == 1 else results

    return callee


def printed(function, interface):
    wrapper = WrapperPrinter(function, interface, "wrapper", "kernel").wrapper()
    source = "\n".join(["import numpy as np", *wrapper.imports, *wrapper.support, wrapper.definition])
    made = python_function(source, "wrapper")
    made.__wrapped__.__globals__["kernel"] = callee_for(function)
    return made


def wrapped(original, *args, **kwargs):
    reading = read(original, *copy.deepcopy(args), **kwargs)
    return printed(reading.kernel.body, reading.interface)


def assert_agree(wrapper, original, *args, **kwargs):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    assert_same(wrapper(*ours, **kwargs), original(*theirs, **kwargs))
    assert_same(ours, theirs)


def scaled(x, /, factor=2.0, *, mode="up", min=0.5):
    return np.maximum(x * factor if mode == "up" else x / factor, min)


def smooth(u, rate):
    u[1:-1] += rate * np.diff(u, 2)
    return u, {"total": u.sum(), "steps": np.diff(u), "kind": "smooth"}


def rotate(z, w):
    z *= w
    return np.cumsum(z), z[0]


@dataclasses.dataclass
class Spring:
    position: np.ndarray
    velocity: np.ndarray
    time: float = 0.0

    def step(self, dt):
        self.velocity -= dt * self.position
        self.position = self.position + dt * self.velocity
        self.time += dt
        return self


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


CASES = {
    "in place, with a structure": (smooth, X**2, 0.25),
    "complex arrays": (rotate, X + 1j, 0.5 + 2j),
    "complex elements": (lambda z, s: (z * z * s, abs(z) > 2), (X + 1j).astype(np.complex64), 2.0),
    "narrow integers": (lambda k, x: (k * 5, x[k].sum()), np.arange(20, dtype=np.int8), X),
    "a masked selection": (lambda x: x[x > 1.5], X),
    "a size from an integer": (lambda x, n: np.arange(n - 1) * x.sum(), X, 5),
    "a number beside a map": (lambda x, s: (x * s, s * s), X, 3.0),
    "an array that only gives the shape": (lambda x, s: np.ones_like(x) * s, X, 3.0),
    "Python's numbers": (lambda a, b: [a / b, a > b], 1.0, 3.0),
    "a list": (lambda values: [2 * value for value in values], X.tolist()),
    "tuples and dicts": (lambda p, q: p[0] * q["gain"] + p[1], (X, 2.0), {"gain": 3.0, "name": "a'\"\n"}),
    "any arguments": (lambda *args, **options: args[0] * args[1] + options.get("shift", 1), X, 2.0),
    "an object": (Spring.step, Spring(X, X**2), 0.125),
    "fixed functions and members": (lambda x, f, side: f(x) * side.value, X, np.sqrt, Side.RIGHT),
    "a partial": (functools.partial(scaled, factor=3.0), X),
}


@pytest.mark.parametrize("name", CASES)
def test_a_wrapper_does_what_the_original_does(name):
    original, *args = CASES[name]
    assert_agree(wrapped(original, *args), original, *args)


def test_it_has_the_signature_and_refuses_other_fixed_values():
    wrapper = wrapped(scaled, X, 3.0)
    assert inspect.signature(wrapper) == inspect.signature(scaled)
    assert_agree(wrapper, scaled, X[:, None], X[:3])
    with pytest.raises(ValueError, match="made for mode='up', not 'down'"):
        wrapper(X, mode="down")


def test_a_strided_array_is_updated_in_place():
    wrapper = wrapped(smooth, X, 0.25)
    ours, theirs = X**3, X**3
    view = ours[::2]
    assert wrapper(view, 0.25)[0] is view
    smooth(theirs[::2], 0.25)
    assert_same(ours, theirs)


def test_arguments_that_the_kernel_was_not_made_for_are_refused():
    def add(a, b):
        a += b[::-1]

    wrapper = wrapped(add, X, X + 1)
    a = X.copy()
    with pytest.raises(ValueError, match="must not overlap"):
        wrapper(a, a[:])
    with pytest.raises(ValueError, match="writable array"):
        wrapper(np.broadcast_to(1.0, 24), X)
    with pytest.raises(ValueError, match="b must be 1-dimensional"):
        wrapper(a, X[None])
    with pytest.raises(TypeError, match="a must hold float64, not float32"):
        wrapper(a.astype(np.float32), X)
    with pytest.raises(TypeError, match="plain array"):
        wrapper(a, np.ma.array(X))
    assert_same(a, X)


def test_a_bound_method_takes_its_object_first():
    wrapper = wrapped(Spring(X.copy(), X**2).step, 0.125)
    assert_agree(wrapper, Spring.step, Spring(X[:5], -X[:5]), 0.5)


def test_a_named_tuple_keeps_its_fields():
    result = wrapped(lambda x: Pair(x.min(), x.max()), X)(X)
    assert (result.low, result.high) == result == (1, 2)


def test_a_fixed_value_that_cannot_be_printed_is_refused():
    with pytest.raises(lab.LabError, match="f is a fixed function.*drop_in"):
        wrapped(lambda x, f: f(x), X, lambda x: x + 1)


def test_a_kernel_without_calls_takes_its_own_arguments():
    wrapper = printed(lab.kernel("(FPCore (x.re np) (- x.re np))").body, None)
    assert list(inspect.signature(wrapper).parameters) == ["x_re", "np_"]
    assert_same(wrapper([1, 2], 0.5), np.array([0.5, 1.5]))
