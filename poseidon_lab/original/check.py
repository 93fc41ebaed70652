"""Runs the original beside the baseline, and decides whether a study can go on if the two differ.

A reading is a kernel that the front end made of the original. The original's results are called its answers.
"""

from collections.abc import Callable
from dataclasses import dataclass

from poseidon_lab.errors import LabError, refusal_of
from poseidon_lab.frontends.python import read_again, read_on_columns
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.original import python
from poseidon_lab.original.agreement import disagreement, results_of
from poseidon_lab.original.answers import Answers, CannotRun
from poseidon_lab.original.native import run_natively
from poseidon_lab.original.points import run_baseline
from poseidon_lab.targets.cpu.program import CpuProgram

# The original may run this long. A slow one answers fewer points, and does not hold up `explore`.
_SECONDS = 0.5
_HOW_TO_READ_FOR_NUMBERS = "To have it read for single numbers, annotate its arguments as float."


@dataclass(frozen=True)
class Verdict:
    """The outcome of a check that lets the study go on. It has no remark if original and baseline simply agree."""

    remark: str = ""
    # This says whether the user must be warned of the remark.
    warns: bool = False
    # If only another reading of the function agrees with the original, this is the kernel to go on with.
    kernel: Kernel | None = None


def check_against_original(domain: Domain, seed: int) -> Verdict:
    """Compare the domain's kernel with the user's own function, and return the verdict.

    Raise LabError for a difference that rounding cannot explain. If the original cannot be run, the verdict says
    why.
    """
    kernel = domain.kernel
    is_formula = isinstance(kernel.definition, Function) and not (kernel.imported or kernel.saved)
    if is_formula:
        # A kernel that was given as a formula, as in FPCore, has no code of the user's to run.
        return Verdict()
    try:
        return _run_and_judge(domain, seed)
    except CannotRun as reason:
        return Verdict(f"The original was not run beside the baseline, since {reason}.")


def _run_and_judge(domain: Domain, seed: int) -> Verdict:
    """Run the original, natively or in Python, and judge its answers. Raise CannotRun if it cannot be run.

    A Python function is called on whole columns if it takes them, and otherwise point by point.
    """
    kernel = domain.kernel
    if kernel.imported:
        driver = kernel.imported.driver
        # The driver is the native code that calls the original. If none could be made, a string says why.
        if isinstance(driver, str):
            raise CannotRun(driver)
        judge = _Judge(domain, seed)
        return judge.verdict(run_natively(driver, kernel.body, judge.baseline.points, _SECONDS))
    if not kernel.python:
        raise CannotRun("a kernel that was saved or pickled does not hold it")

    judge = _Judge(domain, seed)
    points = judge.baseline.points
    columns = python.columns_of(kernel.python, kernel.body, points)
    if columns:
        answers = python.run_on_columns(kernel.python, kernel.body, points, columns, _SECONDS)
        if answers is not None:
            return judge.verdict_on_columns(answers, columns)
    return judge.verdict(python.run_on_points(kernel.python, kernel.body, points, _SECONDS))


class _Judge:
    """Holds the baseline's results at the chosen points, and judges the original's answers against them."""

    def __init__(self, domain: Domain, seed: int) -> None:
        self.kernel = domain.kernel
        self.inputs_are_data = domain.rows is not None
        self.baseline = run_baseline(domain, seed)

    def verdict(self, answers: Answers) -> Verdict:
        """Judge the answers of an original that was called point by point. Raise LabError if they are inexplicable.

        If the values agree, the verdict still warns of arrays that the original returns in another order than
        `jit()`.
        """
        if difference := self._difference(answers):
            return self._excuse_or_refuse(difference, answers)
        original_order = list(dict.fromkeys(answers.returned_arrays))
        compiled_order = [buffer.name for buffer in self.kernel.body.buffers if buffer.name in original_order]
        if original_order == compiled_order:
            return Verdict()
        return Verdict(
            f"{self.kernel.name} returns its arrays as ({', '.join(original_order)}), "
            f"but jit() gives them as ({', '.join(compiled_order)}).",
            warns=True,
        )

    def verdict_on_columns(self, answers: Answers, columns: frozenset[str]) -> Verdict:
        """Judge the answers of a Python function that was given whole arrays for the arguments in `columns`.

        A function may mean one thing on arrays and another on numbers. If the answers differ from the baseline's, a
        reading for arrays is tried first. Failing that, the reading for numbers is kept with a warning, if it
        agrees with calls on single numbers. Any other difference goes to `_excuse_or_refuse`.
        """
        name = self.kernel.name
        difference = self._difference(answers)
        if not difference:
            return Verdict()
        if for_arrays := self._reading_that_agrees(lambda: read_on_columns(self.kernel, columns), answers):
            message = f"{name} means one thing for numbers and another for arrays, and is read as for arrays."
            return Verdict(
                f"{message} {_HOW_TO_READ_FOR_NUMBERS}", warns=not self.inputs_are_data, kernel=for_arrays
            )
        # Whoever gives data means the function to be called on its columns, so no other reading will do.
        if not self.inputs_are_data and self._agrees_on_single_numbers():
            message = f"{name} is read for single numbers. On whole arrays it gives other values."
            return Verdict(f"{message} {difference} {_HOW_TO_READ_FOR_NUMBERS}", warns=True)
        difference = f"{difference} It was called on whole columns. {_HOW_TO_READ_FOR_NUMBERS}"
        return self._excuse_or_refuse(difference, answers)

    def _agrees_on_single_numbers(self) -> bool:
        """Call the Python function point by point, and return whether the baseline agrees with that."""
        assert self.kernel.python
        answers = python.run_on_points(self.kernel.python, self.kernel.body, self.baseline.points, _SECONDS)
        return not self._difference(answers)

    def _excuse_or_refuse(self, difference: str, answers: Answers) -> Verdict:
        """Return a warning if a fresh reading of the Python function removes the difference, or else raise LabError.

        A fresh reading can differ because a kernel keeps the constants and helpers that it was made with, while the
        function sees later changes to them.
        """
        kernel = self.kernel
        if kernel.python and self._reading_that_agrees(lambda: read_again(kernel), answers):
            message = f"A constant or a helper of {kernel.name} has changed since the kernel was made."
            return Verdict(f"{message} The kernel keeps the old one. {difference}", warns=True)
        raise refusal_of(
            kernel.python,
            f"{kernel.name} does not compute what the lab read, and rounding cannot explain it. {difference} "
            "If its file was edited, import it again. Otherwise write that part more plainly.",
        )

    def _reading_that_agrees(self, read: Callable[[], Kernel], answers: Answers) -> Kernel | None:
        """Return the kernel that `read` makes, if it takes the same arguments and gives the original's answers.

        Return None otherwise, and also if `read` fails.
        """
        baseline = self.baseline
        try:
            kernel = read()
            if _signature(kernel) != _signature(self.kernel):
                return None
            _, results = results_of(CpuProgram(kernel.body, optimize=False), baseline.points, baseline.steps)
        except LabError:
            return None
        # The shapes differ if the new kernel stops at some point, or has another number of results.
        if results.shape != baseline.results.shape:
            return None
        if disagreement(kernel.body, baseline.points, results, answers, baseline.steps):
            return None
        return kernel

    def _difference(self, answers: Answers) -> str | None:
        """Describe where the answers differ from the baseline by more than rounding, or return None."""
        baseline = self.baseline
        return disagreement(self.kernel.body, baseline.points, baseline.results, answers, baseline.steps)


def _signature(kernel: Kernel) -> list[tuple[str, int]]:
    """Return the name and the rank of each argument."""
    return [(param.name, param.rank) for param in kernel.body.params]
