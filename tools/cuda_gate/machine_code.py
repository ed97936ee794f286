"""Reads a kernel's machine code: how many instructions it runs, and when it waits for its loads.

The emulator tells how often each line's loads and stores are run, and so how often the loop that
holds them goes round. Every branch counts as taken both ways, so the total errs on the high side.
The exception is a switch on one of the launch's own settings: see `switches`.
Subroutines are left out: they are the slow paths of divisions, and functions marked as rare.
"""

import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from importlib.metadata import files
from itertools import accumulate, compress
from pathlib import Path
from typing import NamedTuple

WARP = 32
NO_LINE = "", 0
WIDTHS = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


class Instruction(NamedTuple):
    opcode: str
    operands: str
    line: tuple[str, int]
    """The innermost one in the kernel's own files, of which the prelude is not one."""
    loop: range
    """The places of the instructions in its innermost loop, or of all."""
    callers: frozenset[tuple[str, int]]
    """Its line, and those that it was inlined through."""
    successor: int
    """The place of the next instruction, or of the target of a branch that is always taken."""

    @property
    def moved_bytes(self):
        """To or from global memory, for each lane."""
        name, *modifiers = self.opcode.split(".")
        return next((WIDTHS[m] for m in modifiers if m in WIDTHS), 4) * (name in ("LDG", "STG"))

    @property
    def is_store(self):
        return self.opcode.startswith("STG")


def _own_lines(lines):
    own = (re.fullmatch(r"(?!prelude)(.+\.cuh?):(\d+)", line) for line in lines)
    return [(match[1], int(match[2])) for match in own if match]


def _own_line(lines):
    return next(iter(_own_lines(lines)), NO_LINE)


def disassemble(cubin):
    """Each kernel's instructions, by its mangled name."""
    (program,) = (path for path in files("nvidia-cuda-nvdisasm") if path.name == "nvdisasm")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.cubin")
        # CuPy drops the last byte.
        path.write_bytes(cubin + b"\0")
        command = [program.locate(), "--print-code", "--print-line-info-inline", path]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    _, *parts = re.split(r"^\.text\.(\w+):$", text, flags=re.MULTILINE)
    return {name: _parse(body) for name, body in zip(parts[::2], parts[1::2], strict=True)}


def _parse(body):
    found, labels, loops, lines, own = [], {}, [], [], [NO_LINE]
    for text in re.split(r"^\$\S+:$", body, flags=re.MULTILINE)[0].splitlines():
        if place := re.search(r'//## File "(?:[^"]*/)?([^"/]+)", line (\d+)', text):
            lines.append(f"{place[1]}:{place[2]}")
        elif label := re.fullmatch(r"(\.L\w+):", text):
            labels[label[1]] = len(found)
        elif parts := re.search(r"/\*[0-9a-f]+\*/\s+(@\S+ )?([\w.]+) ?(.*?) ?;", text):
            predicate, opcode, operands = parts.groups()
            own, lines = _own_lines(lines) or own, []
            target = re.search(r"\((\.L\w+)\)", operands)
            if opcode == "BRA" and target[1] in labels:
                loops.append(range(labels[target[1]], len(found) + 1))
            is_jump = opcode == "BRA" and not predicate and operands.startswith("`")
            if opcode != "NOP":
                found.append((opcode, operands, own, target[1] if is_jump else None))
    loops = [*sorted(loops, key=len), range(len(found))]
    return [
        Instruction(
            *parts,
            own[0],
            next(loop for loop in loops if place in loop),
            frozenset(own),
            labels.get(target, place + 1),
        )
        for place, (*parts, own, target) in enumerate(found)
    ]


def without(code, is_ruled_out):
    """The instructions whose `callers` do not meet this test."""
    is_kept = [not is_ruled_out(instruction.callers) for instruction in code]
    before = [0, *accumulate(is_kept)]
    return [
        i._replace(
            loop=range(before[i.loop.start], before[i.loop.stop]), successor=before[i.successor]
        )
        for i in compress(code, is_kept)
    ]


def _turns(code, sites, warps):
    """How often the warps, together, go through each loop."""
    lines = {_own_line(site.lines) for site in sites} | {i.line for i in code if i.moved_bytes}

    def place(line, is_store):
        """Neighbouring lines count as one, since the two compilers may disagree about them."""
        before = line[0], line[1] - 1
        return place(before, is_store) if before in lines else (line, is_store)

    run, written = Counter(), Counter()
    for site in sites:
        run[place(_own_line(site.lines), site.is_store)] += site.lane_bytes
    for instruction in code:
        written[place(instruction.line, instruction.is_store)] += instruction.moved_bytes
    if not any(written[site] for site in run):
        raise LookupError("no access of the emulator's has a line in the machine code")
    turns = {range(len(code)): warps}
    for loop in sorted({instruction.loop for instruction in code} - turns.keys(), key=len):
        accesses = [i for i in code[loop.start : loop.stop] if i.moved_bytes]
        # A loop with no access of its own goes round no more often than those inside it.
        own = [i for i in accesses if i.loop == loop] or accesses
        places = {place(i.line, i.is_store) for i in own}
        # The last instruction of a kernel branches to itself, and is never reached.
        if not own and len(loop) > 1:
            raise LookupError(
                f"the loop at line {code[loop.start].line} has no access to count it by"
            )
        turns[loop] = max((run[p] / written[p] for p in places), default=0)
    return turns


def instructions_run(code, sites, warps):
    """Counted for every lane of a warp, since an idle one takes the same time."""
    turns = _turns(code, sites, warps)
    return WARP * sum(turns[instruction.loop] for instruction in code)


def loads_in_flight(code, sites, warps, arguments):
    """Of the main loop's loads from these arguments: how many precede any use, and the total."""
    lines = {_own_line(s.lines) for s in sites if s.argument in arguments and not s.is_store}
    turns, loads = _turns(code, sites, warps), Counter()
    for instruction in code:
        if instruction.opcode.startswith("LDG") and instruction.line in lines:
            loads[instruction.loop] += 1
    main = max(loads, key=lambda loop: loads[loop] * turns[loop])

    awaited, issued, awaited_at = set(), 0, defaultdict(set)
    for place in main:
        instruction = code[place]
        awaited |= awaited_at[place]
        registers = [int(number) for number in re.findall(r"\bR(\d+)", instruction.operands)]
        # Stores and comparisons have no register for a result.
        results = bool(re.match(r"R\d", instruction.operands))
        if awaited.intersection(registers[results:]):
            break
        if instruction.opcode.startswith("LDG") and instruction.line in lines:
            awaited.update(range(registers[0], registers[0] + -(-instruction.moved_bytes // 4)))
            issued += instruction.loop == main
        # The code that a jump passes over is another branch, which does not wait for these loads.
        if instruction.successor > place + 1:
            awaited_at[instruction.successor] |= awaited
            awaited = set()
    return issued, loads[main]
