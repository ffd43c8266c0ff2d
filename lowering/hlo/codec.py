"""Reads and writes serialized `HloModuleProto`s."""

import itertools
import re
from collections.abc import Iterator

from google.protobuf.message import DecodeError

from lowering.errors import LoweringError
from lowering.hlo.graph import Computation, Instruction
from lowering.hlo.module import Module
from lowering.hlo.schema import Message, ModuleProto, ProgramShapeProto
from lowering.hlo.shapes import Shape, decode_shape, encode_shape, tuple_shape

_EFFECTFUL = frozenset({"infeed", "outfeed", "send", "send-done", "recv", "recv-done"})
_NUMBER_SUFFIX = re.compile(r"(\.\d+)+$")
# Newer XLAs put the computation's id above these bits, in some fields and not in others.
_LOCAL_ID = 0xFFFFFFFF


def read_module(data: bytes) -> Module:
    try:
        proto = ModuleProto.FromString(data)
        computations: dict[int, Computation] = {}
        for computation in proto.computations:
            computations[computation.id] = _read_computation(computation, computations)
        entry = computations[proto.entry_computation_id]
    except (DecodeError, KeyError) as error:
        raise LoweringError(f"the program is not a valid HloModuleProto ({error!r})") from error
    proto.ClearField("computations")
    # A schedule, like control edges, orders instructions that the passes replace.
    proto.ClearField("schedule")
    return Module(entry, proto)


def _read_computation(proto: Message, computations: dict[int, Computation]) -> Computation:
    by_id: dict[int, Instruction] = {}
    parameters, effects = {}, []
    for fields in proto.instructions:
        opcode, callee_ids = fields.opcode, fields.called_computation_ids
        called = tuple([computations[i] for i in callee_ids]) if callee_ids else ()
        by_id[fields.id & _LOCAL_ID] = instruction = Instruction(
            opcode,
            decode_shape(fields.shape),
            tuple([by_id[i & _LOCAL_ID] for i in fields.operand_ids]),
            fields,
            called,
            fields.metadata,
            fields.sharding if fields.HasField("sharding") else None,
        )
        for link in ("operand_ids", "called_computation_ids", "control_predecessor_ids"):
            fields.ClearField(link)
        fields.ClearField("sharding")
        if opcode == "parameter":
            parameters[fields.parameter_number] = instruction
        elif (
            opcode in _EFFECTFUL
            or (opcode == "custom-call" and fields.custom_call_has_side_effect)
            or (called and any(callee.effects for callee in called))
        ):
            effects.append(instruction)
    in_order = tuple(parameters[number] for number in range(len(parameters)))
    return Computation(proto.name, in_order, by_id[proto.root_id & _LOCAL_ID], tuple(effects))


def write_module(module: Module) -> bytes:
    proto = ModuleProto()
    proto.CopyFrom(module.header)
    fresh_ids = itertools.count(1)
    ids: dict[Computation, int] = {}
    for computation in module.entry.with_callees():
        written = proto.computations.add()
        _write_computation(computation, written, ids, fresh_ids)
        ids[computation] = written.id
    proto.name = proto.name or written.name
    proto.entry_computation_name, proto.entry_computation_id = written.name, written.id
    proto.host_program_shape.CopyFrom(host_program_shape(module))
    return bytes(proto.SerializeToString())


def _write_computation(
    computation: Computation, proto: Message, callee_ids: dict[Computation, int], ids: Iterator[int]
) -> None:
    id_of: dict[Instruction, int] = {}
    add = proto.instructions.add
    for instruction in computation.instructions:
        fields = add()
        fields.CopyFrom(instruction.attributes)
        fields.id = id_of[instruction] = number = next(ids)
        fields.name = f"{fields.name.partition('.')[0] or instruction.opcode}.{number}"
        fields.opcode = instruction.opcode
        fields.shape = encode_shape(instruction.shape)
        fields.metadata = instruction.metadata
        fields.operand_ids.extend([id_of[operand] for operand in instruction.operands])
        if instruction.called:
            fields.called_computation_ids.extend([callee_ids[c] for c in instruction.called])
        if instruction.sharding is not None:
            fields.sharding = instruction.sharding
    proto.id, proto.root_id = next(ids), id_of[computation.root]
    proto.name = f"{_NUMBER_SUFFIX.sub('', computation.name)}.{proto.id}"
    shapes = [parameter.shape for parameter in computation.parameters]
    proto.program_shape.CopyFrom(_program_shape(shapes, computation.root.shape))


def host_program_shape(module: Module) -> Message:
    """The entry's signature, with the layouts that the host asked for."""
    asked = module.header.host_program_shape
    parameters = [parameter.shape for parameter in module.entry.parameters]
    result = module.entry.root.shape
    if asked.result:
        asked_parameters = tuple_shape(map(decode_shape, asked.parameters))
        parameters = list(_laid_out_as(tuple_shape(parameters), asked_parameters).elements)
        result = _laid_out_as(result, decode_shape(asked.result))
    return _program_shape(parameters, result)


def _laid_out_as(shape: Shape, original: Shape) -> Shape:
    # Passes only append to a signature, so the original's arrays are the first ones here.
    layouts = (leaf.layout for leaf in original.leaves())
    return shape.map_leaves(lambda leaf: leaf._replace(layout=next(layouts, leaf.layout)))


def _program_shape(parameters: list[Shape], result: Shape) -> Message:
    return ProgramShapeProto(
        parameters=map(encode_shape, parameters),
        parameter_names=[f"p{number}" for number in range(len(parameters))],
        result=encode_shape(result),
    )
