"""The fields of XLA's protos that we touch. Protobuf carries all others through unread.

A nested message declared as `bytes` is decoded only on demand, which keeps large modules cheap.
Enums are declared as `int32`. `*` marks a repeated field and `?` one whose absence matters.
"""

from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any

_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Layout": {"minor_to_major": (1, "*int64")},
    "Shape": {
        "element_type": (2, "int32"),
        "dimensions": (3, "*int64"),
        "tuple_shapes": (4, "*bytes"),
        "layout": (5, "?bytes"),
        "is_dynamic_dimension": (6, "*bool"),
    },
    "ProgramShape": {
        "parameters": (1, "*bytes"),
        "result": (2, "bytes"),
        "parameter_names": (3, "*string"),
    },
    "Literal": {
        "shape": (1, "bytes"),
        "preds": (2, "*bool"),
        "u8s": (3, "bytes"),
        "s32s": (4, "*int32"),
        "s64s": (5, "*int64"),
        "u32s": (6, "*uint32"),
        "u64s": (7, "*uint64"),
        "f32s": (8, "*float"),
        "f64s": (9, "*double"),
        "tuple_literals": (10, "*bytes"),
        "f16s": (11, "bytes"),
        "c64s": (12, "*float"),
        "bf16s": (13, "bytes"),
        "s8s": (15, "bytes"),
        "u16s": (16, "bytes"),
        "s16s": (17, "bytes"),
        "c128s": (18, "*double"),
        "s4s": (21, "bytes"),
    },
    "Metadata": {
        "op_type": (1, "string"),
        "op_name": (2, "string"),
        "source_file": (3, "string"),
        "source_line": (4, "int32"),
        "stack_frame_id": (15, "int32"),
    },
    "FileLocation": {"file_name_id": (1, "int32"), "line": (3, "int32")},
    "StackFrame": {"file_location_id": (1, "int32"), "parent_frame_id": (2, "int32")},
    "StackFrameIndex": {
        "file_names": (1, "*string"),
        "file_locations": (3, "*FileLocation"),
        "stack_frames": (4, "*StackFrame"),
    },
    "Sharding": {
        "type": (1, "int32"),
        "metadata": (7, "*bytes"),
        "tuple_shardings": (5, "*bytes"),
    },
    "WindowDimension": {
        "size": (1, "int64"),
        "stride": (2, "int64"),
        "padding_low": (3, "int64"),
        "padding_high": (4, "int64"),
        "window_dilation": (5, "int64"),
        "base_dilation": (6, "int64"),
        "window_reversal": (7, "bool"),
    },
    "Window": {"dimensions": (1, "*WindowDimension")},
    "SliceDimension": {"start": (1, "int64"), "limit": (2, "int64"), "stride": (3, "int64")},
    "PaddingDimension": {"low": (1, "int64"), "high": (2, "int64"), "interior": (3, "int64")},
    "PaddingConfig": {"dimensions": (1, "*PaddingDimension")},
    "DotDimensions": {
        "lhs_contracting_dimensions": (1, "*int64"),
        "rhs_contracting_dimensions": (2, "*int64"),
        "lhs_batch_dimensions": (3, "*int64"),
        "rhs_batch_dimensions": (4, "*int64"),
    },
    "ConvolutionDimensions": {
        "kernel_input_feature_dimension": (3, "int64"),
        "kernel_output_feature_dimension": (4, "int64"),
        "kernel_spatial_dimensions": (6, "*int64"),
        "input_batch_dimension": (7, "int64"),
        "input_feature_dimension": (8, "int64"),
        "output_batch_dimension": (9, "int64"),
        "output_feature_dimension": (10, "int64"),
        "input_spatial_dimensions": (11, "*int64"),
        "output_spatial_dimensions": (12, "*int64"),
    },
    "GatherDimensions": {
        "offset_dims": (1, "*int64"),
        "collapsed_slice_dims": (2, "*int64"),
        "start_index_map": (3, "*int64"),
        "index_vector_dim": (4, "int64"),
        "operand_batching_dims": (5, "*int64"),
        "start_indices_batching_dims": (6, "*int64"),
    },
    "ScatterDimensions": {
        "update_window_dims": (1, "*int64"),
        "inserted_window_dims": (2, "*int64"),
        "scatter_dims_to_operand_dims": (3, "*int64"),
        "index_vector_dim": (4, "int64"),
        "input_batching_dims": (5, "*int64"),
        "scatter_indices_batching_dims": (6, "*int64"),
    },
    "Precisions": {"operand_precision": (1, "*int32")},
    "CholeskyOptions": {"lower": (1, "bool")},
    "SolveOptions": {
        "left_side": (1, "bool"),
        "lower": (2, "bool"),
        "unit_diagonal": (3, "bool"),
        "transpose_a": (4, "int32"),
    },
    "ReplicaGroup": {"replica_ids": (1, "*int64")},
    "SourceTarget": {"source": (1, "int64"), "target": (2, "int64")},
    "DeviceList": {"replica_groups": (1, "*ReplicaGroup")},
    "Attribute": {"key": (1, "string"), "value": (2, "string")},
    "FrontendAttributes": {"entries": (1, "*Attribute")},
    "Instruction": {
        "name": (1, "string"),
        "opcode": (2, "string"),
        "shape": (3, "bytes"),
        "metadata": (7, "bytes"),
        "literal": (8, "bytes"),
        "parameter_number": (9, "int64"),
        "tuple_index": (13, "int64"),
        "dimensions": (14, "*int64"),
        "window": (15, "Window"),
        "convolution_dimension_numbers": (16, "ConvolutionDimensions"),
        "slice_dimensions": (17, "*SliceDimension"),
        "exponent_bits": (18, "int32"),
        "mantissa_bits": (19, "int32"),
        "dynamic_slice_sizes": (20, "*int64"),
        "padding_config": (21, "PaddingConfig"),
        "epsilon": (24, "float"),
        "feature_index": (25, "int64"),
        "channel_id": (26, "int64"),
        "custom_call_target": (28, "string"),
        "outfeed_shape": (29, "bytes"),
        "dot_dimension_numbers": (30, "DotDimensions"),
        "fft_type": (31, "int32"),
        "fft_length": (32, "*int64"),
        "gather_dimension_numbers": (33, "GatherDimensions"),
        "gather_slice_sizes": (34, "*int64"),
        "id": (35, "int64"),
        "operand_ids": (36, "*int64"),
        "control_predecessor_ids": (37, "*int64"),
        "called_computation_ids": (38, "*int64"),
        "sharding": (40, "?bytes"),
        "backend_config": (43, "bytes"),
        "is_host_transfer": (47, "bool"),
        "scatter_dimension_numbers": (48, "ScatterDimensions"),
        "replica_groups": (49, "*ReplicaGroup"),
        "feature_group_count": (50, "int64"),
        "precision_config": (51, "Precisions"),
        "source_target_pairs": (52, "*SourceTarget"),
        "operand_shapes_with_layout": (57, "*bytes"),
        "batch_group_count": (58, "int64"),
        "triangular_solve_options": (59, "SolveOptions"),
        "is_stable": (60, "bool"),
        "parameter_replication": (61, "?bytes"),
        "cholesky_options": (62, "CholeskyOptions"),
        "comparison_direction": (63, "string"),
        "custom_call_has_side_effect": (65, "bool"),
        "indices_are_sorted": (67, "bool"),
        "frontend_attributes": (68, "FrontendAttributes"),
        "unique_indices": (69, "bool"),
        "rng_algorithm": (70, "int32"),
        "comparison_type": (72, "string"),
        "k": (81, "int64"),
        "largest": (85, "bool"),
        "collective_device_list": (87, "DeviceList"),
        "is_composite": (89, "bool"),
    },
    "Computation": {
        "name": (1, "string"),
        "instructions": (2, "*Instruction"),
        "program_shape": (4, "ProgramShape"),
        "id": (5, "int64"),
        "root_id": (6, "int64"),
    },
    "AliasEntry": {
        "output_shape_index": (1, "*int64"),
        "parameter_number": (2, "int64"),
        "parameter_shape_index": (3, "*int64"),
        "kind": (4, "int64"),
    },
    "Aliases": {"entries": (1, "*AliasEntry")},
    "DonorEntry": {"parameter_number": (1, "int64"), "parameter_shape_index": (2, "*int64")},
    "Donors": {"entries": (1, "*DonorEntry")},
    "Module": {
        "name": (1, "string"),
        "entry_computation_name": (2, "string"),
        "computations": (3, "*Computation"),
        "host_program_shape": (4, "ProgramShape"),
        "id": (5, "int64"),
        "entry_computation_id": (6, "int64"),
        "schedule": (7, "?bytes"),
        "input_output_alias": (8, "Aliases"),
        "spmd_output_sharding": (12, "?bytes"),
        "spmd_parameters_shardings": (14, "*bytes"),
        "stack_frame_index": (17, "StackFrameIndex"),
        "buffer_donor": (18, "Donors"),
    },
    "MapEntry": {"key": (1, "string"), "value": (2, "string")},
    "OptionValue": {"int_field": (3, "int64")},
    "Option": {"key": (1, "string"), "value": (2, "OptionValue")},
    "DebugOptions": {
        "xla_gpu_analytical_latency_estimator_options": (357, "*bytes"),
        "xla_cpu_experimental_ynn_fusion_type": (422, "*int32"),
        "xla_backend_extra_options": (500, "*bytes"),
    },
    "BuildOptions": {
        "debug_options": (3, "DebugOptions"),
        "num_replicas": (4, "int64"),
        "num_partitions": (5, "int64"),
        "use_spmd_partitioning": (6, "bool"),
        "allow_spmd_sharding_propagation_to_output": (12, "*bool"),
        "allow_spmd_sharding_propagation_to_parameters": (18, "*bool"),
        "use_shardy_partitioner": (19, "bool"),
    },
    "CompileOptions": {
        "executable_build_options": (3, "BuildOptions"),
        "env_option_overrides": (7, "*bytes"),
    },
    "Dump": {"hlo_module": (1, "bytes")},
    "ModuleConfig": {"entry_computation_layout": (1, "ProgramShape")},
    "ModuleWithConfig": {"hlo_module": (1, "bytes"), "config": (2, "ModuleConfig")},
}

_PACKAGE = "xla_ext"


def _describe() -> descriptor_pb2.FileDescriptorProto:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="hlo.proto", package=_PACKAGE, syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declaration) in fields.items():
            label = kinds.LABEL_REPEATED if declaration[0] == "*" else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            kind = declaration.lstrip("*?")
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{_PACKAGE}.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
            if declaration[0] == "?":
                field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{name}")
    return file


_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(_describe())


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{_PACKAGE}.{name}"))


CompileOptionsProto = _message_class("CompileOptions")
DumpProto = _message_class("Dump")
InstructionProto = _message_class("Instruction")
LayoutProto = _message_class("Layout")
LiteralProto = _message_class("Literal")
MapEntryProto = _message_class("MapEntry")
MetadataProto = _message_class("Metadata")
ModuleProto = _message_class("Module")
ModuleWithConfigProto = _message_class("ModuleWithConfig")
OptionProto = _message_class("Option")
ProgramShapeProto = _message_class("ProgramShape")
ShapeProto = _message_class("Shape")
ShardingProto = _message_class("Sharding")


def edited(message: Message, **fields: object) -> Message:
    """A copy of `message` with `fields` replaced; `None` clears a field."""
    copy = type(message)()
    copy.CopyFrom(message)
    for name in fields:
        copy.ClearField(name)
    copy.MergeFrom(type(message)(**fields))
    return copy
