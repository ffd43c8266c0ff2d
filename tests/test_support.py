"""The tests' own check for 64-bit types can fail."""

import torch

from tests import support


def wide_instructions_of_a_program_that_a_test_took():
    def double():
        return (torch.arange(7).to("xla") * 2).cpu()

    with support.compiled_programs():
        double()
    double()  # cached, so not dumped again
    return support.wide_instructions_compiled()


def test_a_wide_program_is_seen_although_it_was_taken_and_is_cached():
    assert any(
        "s64[7]" in x for x in support.in_process(wide_instructions_of_a_program_that_a_test_took)
    )
