"""The integers of a function as polynomials in the loops' counters, with the bounds that can be proved for them."""

from collections.abc import Iterable

from poseidon_lab.frontends.partial import sizes
from poseidon_lab.frontends.partial.sizes import Atom, Computed, Size
from poseidon_lab.ir import cfg
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import WRAPS, Check, Comparison, IntegerOperation, Load, Select, Store
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Const, Operand, Value, integer
from poseidon_lab.targets.cpu.nests.ranges import RangeLoop, is_used_after

# A product of integers is followed up to these sizes. Beyond them, repeated squaring would give huge polynomials.
_MOST_TERMS = 32
_MOST_FACTORS = 8


class Integers:
    """The function's integers as they are inside the loop at `place`, and in the loops beside it.

    Two extents that a check in front of `place` has found equal are one atom. The counters of `loops` have the bounds
    that hold in their bodies, unless they are used after their loops.
    """

    def __init__(self, function: Function, loops: Iterable[RangeLoop], place: int) -> None:
        self._function = function
        self._loops = {loop.counter: loop for loop in loops}
        self._extents: dict[Value, Size] = {
            extent: sizes.of(Computed(extent, 0)) for param in function.params for extent in param.shape
        }
        self._known = dict(self._extents)
        self._has_bounds = False
        dominators = cfg.immediate_dominators(function)
        while place in dominators:
            place = dominators[place]
            for instr in function.block[place].instrs:
                if isinstance(instr, Check) and (test := self.comparison(instr.condition)):
                    self._learn(test)
        self._has_bounds = True
        self._known = dict(self._extents)

    def comparison(self, condition: Operand) -> Comparison | None:
        """Return the comparison of integers that gives a truth value, if one does."""
        test = self._function.definition_of(condition)
        return test if isinstance(test, Comparison) and test.left.type is I64 else None

    def margin(self, test: Comparison) -> Size | None:
        """Return a size that is not negative just where the comparison holds. An equation has none."""
        difference = self.of(test.left) - self.of(test.right)
        return {"ge": difference, "gt": difference - 1, "le": -difference, "lt": -difference - 1}.get(test.op)

    def _learn(self, test: Comparison) -> None:
        """Note that a comparison holds, if it gives an extent in terms of others, or a constant least value of one."""
        size = self.of(test.left) - self.of(test.right) if test.op == "eq" else self.margin(test)
        atoms = [] if size is None else sorted(_computed(size), key=lambda atom: atom.value.id)
        if size is None or not all(atom.value in self._extents for atom in atoms):
            return
        for atom in atoms:
            slope, rest = sizes.divided(size, sizes.of(atom))
            if test.op == "eq" and slope in (1, -1):
                self._replace(atom, -slope * rest)
                return
            if test.op != "eq" and slope == 1 and isinstance(rest, int) and not sizes.is_nonnegative(size):
                self._replace(atom, sizes.of(Computed(atom.value, -rest)))

    def _replace(self, atom: Atom, replacement: Size) -> None:
        self._extents = {
            value: _substituted(size, atom, replacement) for value, size in self._extents.items()
        }
        self._known = dict(self._extents)

    def assume_equal(self, value: Value, operand: Operand) -> None:
        """Take the value for the operand from now on. Nothing that uses the value may have been asked for yet."""
        self._known[value] = self.of(operand)

    def of(self, operand: Operand) -> Size:
        if isinstance(operand, Const):
            return int(operand.value)
        if operand not in self._known:
            # The bounds of a value may be looked for in code that uses it.
            self._known[operand] = sizes.of(Computed(operand))
            self._known[operand] = self._derived(operand)
        return self._known[operand]

    def _derived(self, value: Value) -> Size:
        instr = self._function.definition.get(value)
        if isinstance(instr, IntegerOperation) and WRAPS not in instr.flags:
            left = self.of(instr.left)
            right = self.of(instr.right)
            if instr.op == "iadd":
                return left + right
            if instr.op == "isub":
                return left - right
            if instr.op == "imul" and _is_short(left * right):
                return left * right
        if not self._has_bounds:
            return sizes.of(Computed(value))
        loop = self._loops.get(value)
        if loop and not is_used_after(self._function, loop):
            return sizes.of(Computed(value, self.of(loop.start), self.of(loop.limit) - 1))
        if instr and instr.op == "imod" and sizes.is_nonnegative(self.of(instr.args[1])):
            return sizes.of(Computed(value, 0, self.of(instr.args[1]) - 1))
        if isinstance(instr, Select) and (extreme := self._extreme(instr)) is not None:
            return extreme
        return sizes.of(self._as_checked(value))

    def _extreme(self, select: Select) -> Size | None:
        """Return a minimum or a maximum as the operand that always wins, or else as an atom that its last bounds."""
        test = self.comparison(select.condition)
        margin = self.margin(test) if test else None
        if not test or margin is None or test.args != (select.if_true, select.if_false):
            return None
        first, second = self.of(test.left), self.of(test.right)
        if sizes.is_nonnegative(margin):
            return first
        if sizes.is_nonnegative(-margin - 1):
            return second
        bound = first if isinstance(first, int) else second
        is_maximum = test.op in ("gt", "ge")
        return sizes.of(
            Computed(select.value, least=bound) if is_maximum else Computed(select.value, most=bound)
        )

    def _as_checked(self, value: Value) -> Computed:
        """Return the atom of an index, with the bounds that are checked before anything is loaded or stored."""
        least = most = None
        definition = self._function.definition.get(value)
        instrs = self._function.block[self._function.home[value]].instrs
        start = next((at for at, instr in enumerate(instrs) if instr is definition), len(instrs))
        for instr in instrs[start + 1 :]:
            if isinstance(instr, Load | Store):
                break
            test = self.comparison(instr.condition) if isinstance(instr, Check) else None
            if test is None or test.left != value:
                continue
            if test.op == "ge" and isinstance(test.right, Const):
                least = self.of(test.right)
            elif test.op == "lt" and all(
                each.value in self._extents for each in _computed(self.of(test.right))
            ):
                most = self.of(test.right) - 1
        return Computed(value, least, most)

    def varies_in(self, size: Size, blocks: frozenset[int]) -> bool:
        """Whether the size depends on a value that these blocks compute."""
        return any(self._function.home[atom.value] in blocks for atom in _computed(size))


def emit(builder: Builder, size: Size) -> Operand:
    """Emit the instructions that compute a size, in a place where its atoms have been computed."""
    if isinstance(size, int):
        return integer(size)
    total: Operand | None = None
    for monomial, coefficient in size.terms:
        factors: list[Operand] = [atom.value for atom in monomial if isinstance(atom, Computed)]
        if coefficient != 1 or not factors:
            factors.append(integer(coefficient))
        term = factors[0]
        for factor in factors[1:]:
            term = builder.operation("imul", term, factor)
        total = term if total is None else builder.operation("iadd", total, term)
    assert total is not None
    return total


def emit_extreme(builder: Builder, comparison: str, left: Operand, right: Operand) -> Operand:
    """Emit the minimum of two integers for the comparison "lt", or their maximum for "gt"."""
    return builder.operation("select", builder.operation(comparison, left, right), left, right)


def along(size: Size, counter: Value) -> tuple[Size, Size]:
    """Return `stride` and `rest` such that the size is `stride * counter + rest`, and `rest` has no such factor."""
    return sizes.divided(size, sizes.of(Computed(counter)))


def _computed(size: Size) -> list[Computed]:
    """List the atoms of a size. `Integers` makes no other kind."""
    return [atom for atom in sizes.atoms(size) if isinstance(atom, Computed)]


def _is_short(size: Size) -> bool:
    if isinstance(size, int):
        return True
    return len(size.terms) <= _MOST_TERMS and all(len(factors) <= _MOST_FACTORS for factors, _ in size.terms)


def _substituted(size: Size, atom: Atom, replacement: Size) -> Size:
    if atom not in sizes.atoms(size):
        return size
    slope, rest = sizes.divided(size, sizes.of(atom))
    return _substituted(slope, atom, replacement) * replacement + rest
