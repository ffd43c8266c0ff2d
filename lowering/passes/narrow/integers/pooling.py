"""select-and-scatter, which finds a max-pool's indices. It has no form for two arrays at once.

Values that are only compared are replaced by their places in sorted order, which fit one word.
"""

from lowering.errors import LoweringError
from lowering.hlo import build, indexing
from lowering.hlo.dtypes import NARROWED, S32
from lowering.hlo.graph import Instruction
from lowering.hlo.shapes import Shape
from lowering.passes.narrow.integers import limbs
from lowering.passes.narrow.integers.values import Site, Value
from lowering.passes.narrow.integers.words import Pair


def select_and_scatter(site: Site) -> Value:
    x, (keys, source, start) = site.instruction, site.pairs()
    test, opcode = x.called[0].root, build.combiner_opcode(x.called[1])
    is_plain = test.opcode == "compare" and test.operands == x.called[0].parameters
    if not is_plain or opcode not in ("add", "maximum", "minimum"):
        raise LoweringError(f"{x!r} has computations of its own; cast its tensors to int32")
    direction = test.attributes.comparison_direction
    select = build.computation("select", [Shape(S32)] * 2, lambda a, b: a.compare(direction, b))
    narrow = x.replace(shape=x.shape.with_dtype(S32), called=[select, build.combiner(opcode, S32)])
    ranks = build.reshape(_ranks(keys.map(build.flatten)), keys.low.dims)
    if opcode == "add":
        bounds = site.operand_bounds[1] | site.operand_bounds[2]
        return limbs.exact_sums(narrow, [ranks, source, start], bounds)[0].cast(NARROWED[x.dtype])

    values = Pair(_joined(start.high, source.high), _joined(start.low, source.low))
    ordered, origins = _sorted(values)
    places = _unsorted(build.iota(origins.dims), origins)
    of_source = build.reshape(build.slice_along(places, 0, 1, places.dims[0]), source.low.dims)
    winners = narrow.replace(operands=[ranks, of_source, build.pick(places, 0, 0)])
    return ordered.map(lambda word: indexing.gather(word, [0], [winners]))


def _joined(*arrays: Instruction) -> Instruction:
    return build.concatenate([build.flatten(array) for array in arrays])


def _sorted(values: Pair) -> tuple[Pair, Instruction]:
    high, low, origins = build.sort([values.high, values.low], build.iota(values.low.dims))
    return Pair(high, low), origins


def _unsorted(values: Instruction, origins: Instruction) -> Instruction:
    return build.sort([origins], values)[1]


def _ranks(values: Pair) -> Instruction:
    """s32 values in the same order, with the same ties."""
    ordered, origins = _sorted(values)
    size = origins.dims[0]
    previous = ordered.map(lambda x: build.slice_along(_joined(x, x), 0, size - 1, 2 * size - 1))
    steps = build.convert(ordered.compare("NE", previous), S32)
    return _unsorted(build.scan(steps, "add"), origins)
