"""An audit names the line and the cause of each recompile."""

import json

from tests import support
from xla_ext._cli import verdict

SCRIPT = """\
import torch, torch_xla
table = torch.nn.EmbeddingBag(50, 4).to("xla")
for length in (5, 5, 7, 9, 11):
    ids = torch.arange(length).to("xla")
    bags = table(ids, torch.tensor([0, 2]).to("xla"))
    torch_xla.sync()
cache = torch.zeros(9, 4).to("xla")
for step in range(4):
    cache[step] = cache[8] + 2
    torch_xla.sync()
for step in range(2):
    for _ in range(step + 1):
        cache = cache.sin()
    torch_xla.sync()
for step in range(2):
    hashes = torch.tensor([1, 5 * 2 ** (40 * step)]).to("xla")
    bags = hashes + hashes
    torch_xla.sync()
for step in range(4):
    cache.index_copy_(0, torch.tensor([step]).to("xla"), cache[8:] + 2)
    torch_xla.sync()
"""


def test_each_cause_is_found_at_its_line():
    with support.as_file(SCRIPT) as script:
        result = support.run_python("-m", "xla_ext", "audit", "--json", script)
    report = json.loads(support.output_of(result))
    found = {
        (int(row["line"].rpartition(":")[2]), row["detail"]): row["count"]
        for row in report["events"]
        if row["action"] == "recompiled"
    }
    assert found == {
        **{(4, f"a shape changed, as from s64[{n}] to s64[{n + 2}]"): 1 for n in (5, 7, 9)},
        (9, "a Python number changed"): 3,
        (13, "other ops ran"): 1,
        (16, "an integer outgrew its range"): 1,
    }
    summary, shapes, numbers = verdict.lines(report)
    assert "2 things need action" in summary
    assert f"3 times because a shape changed, at {script}:4. Pad it" in shapes
    assert f"{script}:9. Keep that number in a tensor" in numbers
