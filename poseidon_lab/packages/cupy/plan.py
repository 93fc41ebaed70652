"""All that the CUDA target might launch for one call of a function, as JSON data and CUDA files."""

from collections.abc import Mapping, Sequence
from typing import Any

from poseidon_lab.calls.launching import Version
from poseidon_lab.emit.cuda import ENTRY, PACK_BYTES, THREAD, grid_source, launch_source, pack_size
from poseidon_lab.emit.halves import with_native_halves
from poseidon_lab.ir.function import Function, Param, has_heap_arrays
from poseidon_lab.ir.instructions import CHECKED, Alloca, Branch, Check, Instr, Phi, Terminator, Tick
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.ir.stages import Stage, block_steps
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.values import Const, Operand
from poseidon_lab.targets.cuda import grids, loops, races, runtime, staged
from poseidon_lab.targets.cuda.launcher import BLOCK
from poseidon_lab.targets.cuda.target import needs_grid
from poseidon_lab.targets.points import MAX_STEPS, cause_of_stop

Data = dict[str, Any]

_SETTINGS = {
    "options": runtime.EXACT_OPTIONS,
    "entry": ENTRY,
    "block": BLOCK,
    "pack_bytes": PACK_BYTES,
    "heap_bytes": runtime.HEAP_BYTES,
    "steps": MAX_STEPS,
    "code_bits": Stops.CODE_BITS,
    "min_elements": staged.MIN_ELEMENTS,
    "names": {"threads": loops.THREADS, "columns": loops.COLUMNS, "raced": races.RACED},
}


class Planner:
    """Makes one plan. `files` gathers the CUDA text that it names."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}

    def plan(
        self,
        version: Version,
        launch: Launch | None,
        shared_sets: Sequence[frozenset[str]],
        output_shapes: Mapping[str, tuple[int, ...]],
    ) -> Data:
        """Return the plan. The kernel gets a variant that takes each of the `shared_sets` by value."""
        function = version.function
        takes_arrays = any(param.rank for param in function.params)
        by_value = [frozenset(), *shared_sets]
        if takes_arrays:
            by_value.append(_scalars(function))
        if needs_grid(function, launch, version.has_product):
            program = self._grid_program(function, launch, by_value)
        else:
            program = {"kernel": self._kernel(function, by_value, is_packed=True)}
            if takes_arrays and (stages := staged.Plan(with_native_halves(function))).divided:
                program["stages"] = _Stages(stages, self).data()
        params = [_parameter(param, output_shapes) for param in function.params]
        return {"settings": _SETTINGS, "params": params, "program": program}

    def stage_program(self, stage: Stage) -> Data:
        if staged.runs_on_grid(stage):
            return self._grid_program(stage.function, None)
        return {"kernel": self._kernel(stage.function)}

    def _grid_program(
        self, function: Function, launch: Launch | None, by_value: Sequence[frozenset[str]] = ()
    ) -> Data:
        phases = grids.phases_of(function, launch)
        if not launch and (count := loops.partial_result_count(function)):
            launch = Launch((1, 1, 1), (count, 1, 1))
        return {
            "name": function.name,
            "kernel": self._kernel(function, by_value),
            "phases": [self._kernel(phase, by_value, on_grid=True) for phase in phases],
            "watchers": [self._kernel(races.watched(phase), by_value, on_grid=True) for phase in phases],
            "watch_every_call": any(map(races.accesses_depend_on_data, phases)),
            "grid": [launch.grid, launch.block] if launch else None,
            "buffers": {buffer.name: races.shadow_name(buffer.name) for buffer in function.buffers},
        }

    def _kernel(
        self,
        function: Function,
        by_value: Sequence[frozenset[str]] = (),
        *,
        is_packed: bool = False,
        on_grid: bool = False,
    ) -> Data:
        """Describe a kernel, with a variant for each set in `by_value`. By default all numbers go by value."""
        function = with_native_halves(function)
        params = [param for param in function.params if param.name != THREAD]
        # The host always gives a phase these two numbers.
        counts = _scalars(function) & {loops.THREADS, loops.COLUMNS}
        variants = list(dict.fromkeys(names | counts for names in by_value)) or [_scalars(function)]
        pack = pack_size(function) if is_packed else 1
        files = []
        for names in variants:
            text = grid_source(function, names, BLOCK) if on_grid else launch_source(function, names)
            files.append({"single": self._file(text)})
            if pack > 1:
                files[-1]["packed"] = self._file(launch_source(function, names, pack))
        return {
            "params": [param.name for param in params],
            "results": [type_.dtype.name for type_ in function.results],
            "by_value": [sorted(names) for names in variants],
            "files": files,
            "pack": pack,
            "stops": [_message(instr) for instr in Stops(function).instrs],
            "uses_heap": has_heap_arrays(function),
        }

    def _file(self, text: str) -> str:
        """Return the name of the file with this text, which is added unless there is one."""
        for name, known in self.files.items():
            if known == text:
                return name
        name = f"kernel_{len(self.files) + 1}.cu"
        self.files[name] = text
        return name


def _scalars(function: Function) -> frozenset[str]:
    return frozenset(param.name for param in function.params if not param.rank) - {THREAD}


def _parameter(param: Param, output_shapes: Mapping[str, tuple[int, ...]]) -> Data:
    return {
        "name": param.name,
        "dtype": param.type.dtype.name,
        "rank": param.rank,
        "is_written": param.written,
        # Only an array that no caller passes has these.
        "extents": param.made or output_shapes.get(param.name, ()),
    }


def _message(instr: Instr) -> str:
    return cause_of_stop(instr, MAX_STEPS)


class _Stages:
    """Describes the blocks that the host may come to. An operand is a key of the host's table of values."""

    def __init__(self, plan: staged.Plan, planner: Planner) -> None:
        self._plan = plan
        self._function = plan.function
        self._planner = planner
        self._constants: dict[str, float] = {}
        self._pending = [self._function.entry_block.label]

    def data(self) -> Data:
        function = self._function
        blocks: dict[str, Data] = {}
        while self._pending:
            label = self._pending.pop()
            if str(label) not in blocks:
                blocks[str(label)] = self._block(label)
        return {
            "params": {each.name: self._keys([each.value, *each.shape]) for each in function.params},
            "entry": str(function.entry_block.label),
            "blocks": blocks,
            "returned": self._keys(function.returned),
            "constants": self._constants,
        }

    def _key(self, operand: Operand) -> str:
        if not isinstance(operand, Const):
            return f"v{operand.id}"
        key = repr(operand.value)
        self._constants[key] = operand.value
        return key

    def _keys(self, operands: Sequence[Operand]) -> list[str]:
        return [self._key(operand) for operand in operands]

    def _edge(self, source: int, target: int) -> Data:
        self._pending.append(target)
        copies = self._function.block[target].edge_copies(source)
        return {
            "target": str(target),
            "copies": {self._key(phi): self._key(operand) for phi, operand in copies},
        }

    def _block(self, label: int) -> Data:
        loop = self._loop(label)
        if loop and not loop["repeats_on"]:
            return {"loop": loop}
        terminator = self._function.block[label].terminator
        return {
            "loop": loop,
            "steps": self._steps(label),
            "condition": self._key(terminator.condition) if isinstance(terminator, Branch) else None,
            "edges": [self._edge(label, target) for target in terminator.targets],
        }

    def _loop(self, header: int) -> Data | None:
        """Describe the stage for a whole loop. The host goes through a loop of integers block by block."""
        stage = self._plan.loop_stages.get(header)
        if stage is None or staged.runs_on_host(stage):
            return None
        written = [value for value, param in zip(stage.inputs, stage.function.params) if param.written]
        return self._stage(stage) | {
            "exits": [self._edge(edge.source, edge.target) for edge in stage.exits],
            "repeats_on": self._keys(written) if header in self._plan.repeating else [],
        }

    def _stage(self, stage: Stage) -> Data:
        inputs = {
            param.name: [self._key(value), None if param.rank else param.type.dtype.name]
            for param, value in zip(stage.function.params, stage.inputs)
        }
        program = self._planner.stage_program(stage)
        return {"inputs": inputs, "outputs": self._keys(stage.outputs), "program": program}

    def _steps(self, label: int) -> list[Data]:
        steps = []
        for step in block_steps(self._function, label):
            if isinstance(step, Alloca):
                steps.append(self._allocation(step))
            elif staged.runs_on_host(step):
                steps += map(self._instruction, self._own_instructions(step, label))
            else:
                steps.append(self._stage(step))
        return steps

    def _own_instructions(self, stage: Stage, label: int) -> list[Instr]:
        """Return the block's instructions that a stage runs, without those that only pass its inputs and outputs."""
        in_stage = list(stage.function.instructions())
        instrs = self._function.block[label].instrs
        return [each for each in instrs if each in in_stage and not isinstance(each, Phi | Tick | Terminator)]

    def _allocation(self, array: Alloca) -> Data:
        return {
            "allocate": self._key(array.value),
            "length": self._key(array.length),
            "dtype": array.element_type.dtype.name,
            "zeroed": array.zeroed,
        }

    def _instruction(self, instr: Instr) -> Data:
        can_stop = isinstance(instr, Check) or CHECKED in instr.flags
        return {
            "op": instr.op,
            "operands": self._keys(instr.args),
            "result": self._key(instr.result) if instr.result else None,
            "message": _message(instr) if can_stop else None,
        }
