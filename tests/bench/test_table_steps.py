from bench import timing
from bench.table_steps import TableStep


def test_the_comparison_sees_one_wrong_row():
    workload = TableStep(50_000, 2)
    expected = timing.expected(workload)
    found = timing.prepare("torch sparse", workload)
    assert workload.agrees(found, expected)
    found[[7, 8]] = found[[8, 7]]
    assert not workload.agrees(found, expected)
