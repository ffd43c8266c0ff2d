"""Has XLA write a table's rows where the table already is.

XLA pairs reusable arguments with outputs by their size alone, so two tables of one size would each
be copied into the other's place. It also widens a whole bf16 table to write one row, so such a
table passes through the program as its bits, which the CPU plugin does not tell apart.
"""

import dataclasses

from lowering.hlo import build, marks, signature
from lowering.hlo.dtypes import BF16, DType
from lowering.hlo.graph import Computation, Instruction
from lowering.hlo.module import Module
from lowering.hlo.rewrite import forwarded_element, rewrite, substitute
from lowering.hlo.schema import edited
from lowering.passes.context import Context

_MAY_ALIAS = 1
_LEAST_ELEMENTS = 2**16


def run(module: Module, context: Context) -> Module:
    entry, header = module.entry, edited(module.header)
    if signature.is_tupled(entry) or entry.root.opcode != "tuple":
        return module
    donors = {entry.parameters[x.parameter_number]: x for x in header.buffer_donor.entries}
    as_bits: dict[int, list[Instruction]] = {}
    for number, output in enumerate(entry.root.operands):
        *writes, table = _writes_behind(output)
        if not writes or table not in donors or table.shape.size < _LEAST_ELEMENTS:
            continue
        header.buffer_donor.entries.remove(donors.pop(table))
        header.input_output_alias.entries.add(
            output_shape_index=[number],
            parameter_number=table.attributes.parameter_number,
            kind=_MAY_ALIAS,
        )
        if table.dtype is BF16 and context.mode.is_interposed and all(map(_takes_bits, writes)):
            as_bits[number] = [*writes, table]
    return Module(_on_bits(entry, as_bits) if as_bits else entry, header, module.extras)


def _writes_behind(x: Instruction) -> list[Instruction]:
    """The scatters that give `x`, and the loops that repair them, latest first, and the table."""
    chain = [x]
    while True:
        if x.opcode == "scatter" and not x.shape.is_tuple:
            x = x.operands[0]
        elif x.opcode == "get-tuple-element" and x.operands[0].opcode == "while":
            chain[-1] = loop = x.operands[0]
            if x.attributes.tuple_index != 1 or loop.operands[0].opcode != "tuple":
                return [x]
            x = loop.operands[0].operands[1]
        else:
            return chain
        chain.append(x)


def _takes_bits(write: Instruction) -> bool:
    if write.opcode == "while":
        return marks.mark_of(write, marks.MOST_TRIPS) == "1"
    return build.combiner_opcode(write.called[0]) == "assign"


def _on_bits(entry: Computation, chains: dict[int, list[Instruction]]) -> Computation:
    stored = {
        table: table.replace(shape=table.shape.with_dtype(DType.U16))
        for *_, table in chains.values()
    }
    tables = {x for chain in chains.values() for x in chain}
    gathers = {x for x in entry.instructions if x.opcode == "gather" and x.operands[0] in tables}

    def replacement(x: Instruction) -> Instruction:
        if x.opcode == "parameter":
            return build.bitcast(stored[x], BF16)
        if x.opcode == "while":
            return _loop_on_bits(x)
        operands = [build.bitcast(y, DType.U16) if y.dtype is BF16 else y for y in x.operands]
        called = [build.combiner("assign", DType.U16)] if x.called else []
        moved = x.replace(shape=x.shape.with_dtype(DType.U16), operands=operands, called=called)
        return build.bitcast(moved, BF16)

    result = rewrite(rewrite(entry, replacement, only=tables | gathers), forwarded_element)
    outputs = [
        build.bitcast(x, DType.U16) if n in chains else x
        for n, x in enumerate(result.root.operands)
    ]
    parameters = tuple(stored.get(x, x) for x in entry.parameters)
    return dataclasses.replace(result, parameters=parameters, root=build.make_tuple(outputs))


def _loop_on_bits(loop: Instruction) -> Instruction:
    def recast(state: list[Instruction], dtype: DType) -> list[Instruction]:
        return [state[0], build.bitcast(state[1], dtype), *state[2:]]

    def inlined(body: Computation, *state: Instruction) -> Instruction:
        argument = build.make_tuple(recast([*state], BF16))
        return substitute(body, [argument], forwarded_element).root

    body, condition = loop.called
    results = build.while_loop(
        recast(build.elements(loop.operands[0]), DType.U16),
        lambda *state: inlined(condition, *state),
        lambda *state: recast(build.elements(inlined(body, *state)), DType.U16),
    )
    return build.make_tuple(recast(results, BF16))
