"""A refusal gives the user's line, the chain of calls, the real cause, all obstacles, and what else to explore."""

import math
import time

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.special
from drop_ins import function_from, read, served

from poseidon_lab.errors import LabError
from poseidon_lab.study.calls import baseline_drop_in

X = np.array([0.5, -1.25, 2.0, 3.5, -0.75])
CALLS = 0
HISTORY = []


def refusal_of(function, *args):
    with pytest.raises(LabError) as caught:
        read(function, *(args or [X.copy()]))
    return str(caught.value)


def line_of(function, offset):
    return f"test_refusals.py, line {function.__code__.co_firstlineno + offset}"


def smooth(x):
    return np.sqrt(x * x + 1) - x


def airy(x):
    return scipy.special.airy(x)[0]


def middle(x):
    y = smooth(x)
    return airy(y) + 1


def outer(x):
    return middle(x).sum()


def test_a_refusal_in_full():
    chain = f"outer ({line_of(outer, 1)}) -> middle ({line_of(middle, 2)}) -> airy ({line_of(airy, 1)})"
    assert refusal_of(outer) == (
        "outer cannot be compiled. It has 1 obstacle:\n\n"
        f"{line_of(airy, 1)}: the lab has no definition of scipy.special.airy.\n"
        "    return scipy.special.airy(x)[0]\n"
        f"    Calls: {chain}\n\n"
        "These functions, which it calls, can be explored in its place: smooth. lab.record collects their calls."
    )


def test_an_obstacle_inside_a_library_is_shown_at_the_users_line():
    def integral(x):
        return scipy.integrate.quad(lambda t: t * x, 0, 1)[0]

    message = refusal_of(integral, 2.0)
    assert f"{line_of(integral, 1)}: scipy.integrate._qagse is compiled code" in message
    assert "-> quad (_quadpack_py.py" in message
    assert "There: " in message


@pytest.mark.parametrize("function", [np.partition, np.argpartition])
def test_a_method_that_numpys_function_calls_is_named(function):
    assert f"{function.__name__} is compiled code" in refusal_of(lambda x: function(x, 1))


def test_a_librarys_validation_is_not_taken_for_the_cause():
    def eigenvalues(x):
        return scipy.linalg.eig(np.outer(x, x))[0]

    message = refusal_of(eigenvalues)
    assert line_of(eigenvalues, 1) in message
    assert "raises" not in message
    assert "nothing to measure" not in message


def test_all_obstacles_are_listed():
    def several(x):
        wave = scipy.special.airy(x)[0]
        print(end="")
        noise = np.random.normal(size=len(x))
        return scipy.special.struve(0, wave + noise), time.time()

    message = refusal_of(several)
    assert "It has 5 obstacles" in message
    for offset, cause in [
        (1, "the lab has no definition of scipy.special.airy"),
        (2, "print is not supported"),
        (3, "numpy.random.RandomState.normal does not give the same result in every call"),
        (4, "the lab has no definition of scipy.special.struve"),
        (4, "time.time does not give the same result"),
    ]:
        assert f"{line_of(several, offset)}: {cause}" in message


def using_an_unknown_array(x):
    values = airy(x)
    result = np.zeros(len(values))
    for i in range(len(values)):
        result[i] = values[i].real if values[i] > 0 else -1
    kept = [each for each in values if each > 0]
    while result.sum() > 1:
        result = result / 2
    return np.concatenate([result, kept]), math.sqrt(values[0]), {"all": values}


def using_an_unknown_count(x):
    count = int(airy(x[0]))
    items = []
    for i in range(count):
        items.append(x[i])
    chosen = None if count > 2 else x
    return np.array(items).sum() + np.ones((count + 1, 2))[0, 0] + chosen


def meeting_it_in_each_iteration(x):
    for _ in range(3):
        x = airy(x)
    return x


def catching_everything(x):
    try:
        return airy(x)
    except Exception:
        return x


def having_a_list_that_grows(x):
    return airy(sum(each for each in x if each > 0))


@pytest.mark.parametrize(
    "function",
    [
        using_an_unknown_array,
        using_an_unknown_count,
        meeting_it_in_each_iteration,
        catching_everything,
        having_a_list_that_grows,
    ],
)
def test_what_follows_from_an_obstacle_is_not_another(function):
    message = refusal_of(function)
    assert "It has 1 obstacle:" in message
    assert "scipy.special.airy" in message


def assigning_a_global(x):
    global CALLS
    CALLS += 1
    return x * 2


def appending_to_a_global(x):
    HISTORY.append(x)
    return x * 2


def narrowing(x):
    return x.astype(np.float16)


def using_a_rare_option(x):
    return np.cov(x, aweights=x * x)


def keying_by_a_float(x):
    return {x[0]: 1.0}[x[0]] * x


def parsing_text(x):
    return x * float(f"{x[0]:.1f}")


def writing_to_a_chosen_array(x):
    chosen = x if x[0] > 0 else -x
    chosen[1] = 0
    return chosen * 2


def reading_what_may_have_been_written(x):
    doubled = x * 2
    chosen = doubled if x[0] > 0 else -x
    chosen[1] = 0
    return doubled + 1


def changing_what_a_generator_reads(x):
    for position, value in enumerate(each * 2 for each in x[:-1]):
        x[position + 1] = value


def returning_text(x):
    return f"{x[0]}"


@pytest.mark.parametrize(
    ("function", "offset", "cause"),
    [
        (assigning_a_global, 2, "this assigns CALLS, a variable from outside the function"),
        (appending_to_a_global, 1, "this changes an object from outside the function"),
        (narrowing, 1, "the dtype float16 is not supported"),
        (using_a_rare_option, 1, "in numpy.cov, the lab does not cover a covariance with weights"),
        (keying_by_a_float, 1, "a float64 that is computed at run time cannot be a key"),
        (parsing_text, 1, "text that is made from a run-time number can only be used in a message"),
        (writing_to_a_chosen_array, 2, "an array is written, and whether another name shares its memory"),
        (reading_what_may_have_been_written, 4, "whether this reads the array that line"),
        (changing_what_a_generator_reads, 1, "something that a generator reads is changed before its end"),
        (returning_text, 0, "text that is made from a run-time number cannot be returned"),
    ],
)
def test_the_cause_and_its_line(function, offset, cause):
    message = refusal_of(function)
    assert "It has 1 obstacle:" in message
    assert f"{line_of(function, offset)}: {cause}" in message


def noise():
    return np.random.normal()


def count_a_call():
    global CALLS
    CALLS += 1


def note_a_call():
    HISTORY.append("called")


@pytest.mark.parametrize("helper", [noise, count_a_call, note_a_call])
def test_a_side_effect_is_not_lost_in_a_function_of_fixed_values(helper):
    assert f"-> {helper.__name__} (" in refusal_of(lambda x: (helper(), x * 2))


def test_a_function_without_source():
    namespace = {}
    exec("def hidden(x): return x * 2", namespace)
    assert "Python keeps no source for hidden" in refusal_of(lambda x: namespace["hidden"](x))


def test_a_long_list_of_obstacles_is_cut_short():
    function = function_from("def noisy(x):\n" + "    print(end='')\n" * 15 + "    return x * 2\n", "noisy")
    message = refusal_of(function)
    assert "It has 15 obstacles" in message
    assert "The other 3 are not shown." in message


def test_an_obstacle_that_the_calls_do_not_reach_becomes_a_fallback():
    def rarely(x):
        if x.max() > 100:
            return airy(x)
        return smooth(x)

    (remark,) = read(rarely, X).remarks
    assert remark == (
        f"A path at {line_of(airy, 1)} is left to the original, since the lab has no definition of scipy.special.airy."
    )
    served(rarely, X).hands_over(X + 100)
    assert "scipy.special.airy" in refusal_of(rarely, X + 100)


def test_an_obstacle_in_a_loop_that_the_calls_skip_leaves_the_rest():
    def rarely(x):
        halves = []
        while x[0] > 100:
            x = x / 2
            halves.append("once more")
        return x * len(halves)

    served(rarely, X).hands_over(X + 100)


def test_validation_needs_no_remark():
    def validating(x):
        if x.max() > 100:
            raise ValueError("too large")
        return x * 2

    assert not read(validating, X).remarks


def test_a_recursion_of_run_time_depth_is_followed_for_a_few_levels():
    def halvings(x):
        if x < 1:
            return x
        return halvings(x / 2) + 1

    served(halvings, 1.5).hands_over(1000.0)
    assert "the depth of this recursion depends on a run-time number" in read(halvings, 1.5).remarks[0]


def test_fromiter_with_a_count_does_not_take_further_items():
    def first_roots(x, count):
        return np.fromiter((math.sqrt(abs(each)) for each in x), float, count)

    drop_in = baseline_drop_in(first_roots, X, len(X))
    with pytest.warns(UserWarning, match="handed a call to the original"):
        assert drop_in(X, 2).tolist() == first_roots(X, 2).tolist()
