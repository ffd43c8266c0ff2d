import jax
import numpy as np
import pytest
from jax import lax

from tests.lowering.programs import hlo_of, narrowed, opcodes, run_narrowed


def draw(seed, counter, shape, dtype):
    def program(seed, counter):
        state, bits = lax.rng_bit_generator(jax.numpy.stack([seed, counter]), shape, dtype)
        return state[1], (bits >> 16).astype("uint32"), bits.astype("uint16")

    module = hlo_of(program, np.uint64(0), np.uint64(0))
    assert "rng-bit-generator" not in opcodes(narrowed(module))
    return run_narrowed(module, np.uint64(seed), np.uint64(counter))


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
@pytest.mark.parametrize("shape", [(), (7,), (3, 5, 2)])
def test_bits_are_those_of_jax(shape, dtype):
    seed = 0xDEADBEEF_01234567
    key = jax.random.wrap_key_data(np.array(divmod(seed, 2**32), "uint32"), impl="threefry2x32")
    with jax.enable_x64():
        expected = np.asarray(jax.random.bits(key, shape, dtype))
    _, upper, lower = draw(seed, 0, shape, dtype)
    np.testing.assert_array_equal(upper, (expected >> 16).astype("uint32"))
    np.testing.assert_array_equal(lower, expected.astype("uint16"))


def test_the_counter_continues_the_stream_across_its_low_word():
    start = 2**32 - 3
    counter, first, _ = draw(9, start, (6,), "uint32")
    assert counter == start + 6
    np.testing.assert_array_equal(draw(9, start + 4, (2,), "uint32")[1], first[4:])
