"""Arranges a loop's blocks in a row, each under the mask of the lanes that reach it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.function import Block
from poseidon_lab.ir.instructions import FULL_RANGE, Branch, Instr, Jump, Phi
from poseidon_lab.ir.values import Value
from poseidon_lab.targets.cpu.loops.guards import Guards
from poseidon_lab.targets.cpu.loops.values import Values
from poseidon_lab.targets.cpu.loops.writer import AS_WRITTEN, RARELY, LoopWriter
from poseidon_lab.targets.simd import SKIPPED_FROM
from poseidon_lab.targets.simd_loops.planning import SimdLoop, calls_the_library


def block_lanes(label: int) -> str:
    """Name the variable that has the lanes which ran a block."""
    return f"ran{label}"


def edge_lanes(source: int, target: int) -> str:
    """Name the variable that has the lanes which took an edge."""
    return f"took{source}.{target}"


class Flow:
    """Writes one pass for the `active` lanes. `write` is given each instruction but phis and terminators, and its mask.

    With `guards`, the lanes are expected to pass every guard, and the arms for those that fail are left out.

    The variable `reach.N` holds the lanes that have arrived at block N and wait for it to run.
    """

    def __init__(
        self,
        out: LoopWriter,
        loop: SimdLoop,
        values: Values,
        active: str,
        write: Callable[[Instr, str], None],
        guards: Guards | None,
    ) -> None:
        self._out = out
        self._loop = loop
        self._body = loop.body
        self._values = values
        self._active = active
        self._write = write
        self._guards = guards
        # The lanes that enter one of these loops stay together, so its steady blocks all have this mask.
        self._loop_masks = {loop.body.header: active}
        # These blocks get all the lanes of a guard that is expected to hold.
        self._never_skipped: set[int] = set()
        self._assigned_phis: set[Value] = set()

    def write_pass(self) -> None:
        self._write_subtree(self._body.header)

    def _write_subtree(self, label: int) -> None:
        """Write a block, or the loop that it heads, and then the blocks that it dominates."""
        if self._guards and label in self._body.rare:
            return
        followers = self._body.followers[label]
        if label not in self._body.inner_loops:
            mask = self._arrivals(label)
            with self._skipping(label, mask):
                self._write_block(label, mask)
                self._write_subtrees(followers)
            return
        inside = self._body.inner_loops[label]
        self._write_inner_loop(label, [follower for follower in followers if follower in inside])
        self._write_subtrees(follower for follower in followers if follower not in inside)

    def _write_subtrees(self, labels: Iterable[int]) -> None:
        for label in labels:
            self._write_subtree(label)

    def _arrivals(self, label: int) -> str:
        """Return the mask of the lanes that wait for a block, and clear it for the next time."""
        innermost = self._body.graph.innermost[label]
        if label in self._body.steady and innermost in self._loop_masks:
            return self._loop_masks[innermost]
        mask = self._out.read_mask(f"reach.{label}")
        self._out.assign_mask(f"reach.{label}", "zeroinitializer")
        return mask

    def _skipping(self, label: int, mask: str) -> AbstractContextManager[None]:
        """Skip a branch's arm if no lane takes it, provided that it is long or calls the library."""
        body = self._body
        if label in body.steady or label in self._never_skipped:
            return nullcontext()
        sources = [body.function.block[source] for source in body.graph.predecessors[label]]
        if self._guards:
            sources = [source for source in sources if source.label not in body.rare]
        if len(sources) == 1 and isinstance(sources[0].terminator, Jump):
            return nullcontext()
        blocks = [block for block in body.subtree(label) if not (self._guards and block.label in body.rare)]
        instrs = [instr for block in blocks for instr in block.instrs]
        has_call = any(map(calls_the_library, instrs))
        has_routine = any(FULL_RANGE in instr.flags for instr in instrs)
        if len(instrs) < SKIPPED_FROM and not has_call and not has_routine and label not in body.rare:
            return nullcontext()
        return self._out.only_if(self._out.any_lane(mask), RARELY if has_call or label in body.rare else "")

    def _write_inner_loop(self, header: int, followers: list[int]) -> None:
        """Write a loop that repeats while any lane goes round."""
        out = self._out
        again, left = f"{out.prefix}.again{header}", f"{out.prefix}.left{header}"
        if self._guards:
            self._guards.test()
        entering = out.read_mask(f"reach.{header}")
        sources = self._body.graph.predecessors[header]
        if len(sources) == 2 and self._is_entered_by_all(sources[0], header):
            entering = self._active
        out.write(f"br i1 {out.any_lane(entering)}, label %{again}, label %{left}")
        out.label(again)
        is_uniform = header in self._loop.strides.uniform_loops
        if is_uniform:
            self._loop_masks[header] = entering
        self._write_block(header, self._arrivals(header))
        self._write_subtrees(followers)
        if self._guards and not is_uniform:
            # A lane that has failed a guard may never leave the loop.
            self._guards.test()
        goes_round = "true" if is_uniform else out.any_lane(out.read_mask(f"reach.{header}"))
        out.write(f"br i1 {goes_round}, label %{again}, label %{left}, {AS_WRITTEN}")
        out.label(left)
        out.assign_mask(f"reach.{header}", "zeroinitializer")

    def _is_entered_by_all(self, source: int, header: int) -> bool:
        """Tell whether all the active lanes come to an inner loop from this block."""
        body = self._body
        has_all = source in body.steady and self._loop_masks.get(body.graph.innermost[source]) == self._active
        return has_all and (header in body.steady and body.function.block[source].successors == (header,))

    def _write_block(self, label: int, mask: str) -> None:
        block = self._body.function.block[label]
        self._values.start_block()
        self._out.assign_mask(block_lanes(label), mask)
        for instr in block.instrs[:-1]:
            if self._loop.is_in_order(instr):
                continue
            if not isinstance(instr, Phi):
                self._write(instr, mask)
            elif label != self._body.header:
                arrived = self._out.read(f"phi{instr.value.id}", self._values.type_of(instr.value))
                self._values.define(instr.value, arrived, mask)
        self._write_terminator(block, mask)

    def _write_terminator(self, block: Block, mask: str) -> None:
        """Send the block's lanes on to its successors. None leaves the loop itself, and the latch ends the pass."""
        out = self._out
        body = self._body
        branch = block.terminator
        targets = [target for target in block.successors if target in body.labels]
        if not isinstance(branch, Branch) or len(targets) == 1:
            self._write_edge(block.label, targets[0], mask)
            return
        if self._guards and body.is_guard(branch):
            self._guards.expect(branch.condition, True, mask)
            self._never_skipped.add(branch.if_true)
            self._write_edge(block.label, branch.if_true, mask)
            return
        innermost = body.graph.innermost[block.label]
        if innermost in self._loop.strides.uniform_loops and not body.inner_loops[innermost].issuperset(
            targets
        ):
            self._write_uniform_exit(block.label, branch, innermost, mask)
            return
        condition = out.as_mask(self._values.vector(branch.condition))
        self._write_edge(block.label, branch.if_true, out.intersection(mask, condition))
        self._write_edge(block.label, branch.if_false, out.intersection(mask, out.complement(condition)))

    def _write_uniform_exit(self, label: int, branch: Branch, header: int, mask: str) -> None:
        """Write a real branch out of an inner loop that all its lanes leave together."""
        out = self._out
        stays_if_true = branch.if_true in self._body.inner_loops[header]
        staying, leaving = branch.targets if stays_if_true else reversed(branch.targets)
        condition = self._values.natural(branch.condition)
        stay = out.new_label("stay")
        out.leave_if(condition if stays_if_true else out.negation(condition), stay, hint="")
        self._write_edge(label, leaving, mask)
        out.write(f"br label %{out.prefix}.left{header}")
        out.label(stay)
        self._values.start_block()
        self._write_edge(label, staying, mask)

    def _write_edge(self, source: int, target: int, mask: str) -> None:
        """Let the lanes of `mask` arrive at the block `target`, and hand their operands to its phis."""
        out = self._out
        values = self._values
        if target == self._body.header:
            return
        out.add_lanes(f"reach.{target}", mask)
        out.add_lanes(edge_lanes(source, target), mask)
        for phi, operand in self._body.function.block[target].edge_copies(source):
            if phi in self._loop.carried.in_order_values:
                continue
            if values.is_scalar(phi):
                out.assign(f"phi{phi.id}", Typed(phi.type, values.natural(operand)))
                continue
            phi_mask = mask if self._must_spare_other_lanes(phi, source, target) else None
            out.assign(f"phi{phi.id}", Typed(out.vector(phi.type), values.vector(operand)), phi_mask)
            self._assigned_phis.add(phi)

    def _must_spare_other_lanes(self, phi: Value, source: int, target: int) -> bool:
        """Tell whether the phi's variable may hold operands that other lanes brought and still need."""
        loops = self._body.inner_loops
        if any(source in labels and target not in labels for labels in loops.values()):
            return True
        is_back_edge = source in loops.get(target, ())
        return phi in self._assigned_phis and not is_back_edge
