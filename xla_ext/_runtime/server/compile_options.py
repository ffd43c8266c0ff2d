"""Fits a program's compile options to what the passes have made of it."""

from lowering.hlo.dtypes import WIDE
from lowering.hlo.module import Module
from lowering.hlo.schema import CompileOptionsProto, MapEntryProto, OptionProto

# The kinds of work that the CPU plugin may hand to the library YNNPACK. Kind 3, reductions, drops a
# NaN from a maximum, and the plugin logs an error at each compile for a kind beyond these.
_SAFE_FUSIONS = (1, 2, 4)

# LLVM looks for checksums in short loops, in a time that is exponential in their shared values.
NO_CHECKSUM_SEARCH = "-disable-loop-idiom-hashrecognize"


def without_checksum_search(options: bytes) -> bytes:
    """JAX sends its own debug options, and the plugin then ignores XLA_FLAGS."""
    parsed = CompileOptionsProto.FromString(options)
    if parsed.executable_build_options.HasField("debug_options"):
        entry = MapEntryProto(key=NO_CHECKSUM_SEARCH).SerializeToString()
        parsed.executable_build_options.debug_options.xla_backend_extra_options.append(entry)
    return bytes(parsed.SerializeToString())


def with_heaps_of(options: bytes, size: int) -> bytes:
    """The user's own entry comes later, and so prevails."""
    parsed = CompileOptionsProto.FromString(options)
    entry = OptionProto(key="xla_multiheap_size_constraint_per_heap", value={"int_field": size})
    parsed.env_option_overrides.insert(0, entry.SerializeToString())
    return bytes(parsed.SerializeToString())


def must_fix_arguments(module: Module, options: bytes) -> bool:
    """Whether the compiler could shard a second buffer, or another variant, differently."""
    build, entry = CompileOptionsProto.FromString(options).executable_build_options, module.entry
    is_wide = any(x.shape.holds(WIDE) for x in (*entry.parameters, entry.root))
    return is_wide and any(build.allow_spmd_sharding_propagation_to_parameters)


def fitted(options: bytes, original: Module, rewritten: Module, on_cpu: bool) -> bytes:
    """JAX says for each argument and output whether the compiler may choose its sharding."""
    parsed = CompileOptionsProto.FromString(options)
    build = parsed.executable_build_options
    if must_fix_arguments(original, options):
        build.allow_spmd_sharding_propagation_to_parameters[:] = [False]
    of_outputs = build.allow_spmd_sharding_propagation_to_output
    if len(of_outputs) > 1:
        of_outputs.extend([of_outputs[number] for number in rewritten.extras.split_outputs])
        of_outputs.extend([False] * bool(rewritten.extras.checks))
    fusions = build.debug_options.xla_cpu_experimental_ynn_fusion_type
    if on_cpu and fusions:
        fusions[:] = [kind for kind in fusions if kind in _SAFE_FUSIONS]
    return bytes(parsed.SerializeToString())
