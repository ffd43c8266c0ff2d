"""A failure that nothing reads is reported as the process or the job ends."""

import pytest
import torch

from tests import support

UNREAD = """
    import atexit, sys
    atexit.register(lambda: print("handlers ran"))
    import torch, torch_xla, xla_ext
    log = open(sys.argv[1], "w")
    log.write("flushed")
    row = torch.ones(800, 800).to("xla")[torch.tensor([900]).to("xla")]
    torch_xla.sync()
"""


@pytest.mark.parametrize("command", [[], ["-m", "xla_ext", "audit"]])
def test_at_exit(tmp_path, command):
    with support.as_file(UNREAD) as script:
        result = support.run_python(*command, script, tmp_path / "log", XLA_EXT_DOWNCAST=1)
    assert result.returncode == 1
    assert "The value is 900, at position [0], in step 1, from the op at" in result.stderr
    assert "handlers ran" in result.stdout
    assert (tmp_path / "log").read_text() == "flushed"


JOB = """
    import sys, torch, torch_xla, xla_ext
    import torch_xla.core.xla_model as xm
    from torch_xla.experimental import plugins

    {setup}

    def main(index):
        table = torch.arange(4).to("xla")
        own = table[torch.tensor([9 if index == 1 else 1]).to("xla")]
        {work}

    if __name__ == "__main__":
        torch_xla.launch(main)
"""


def run_job(work, setup="", **settings):
    source = JOB.format(work="\n        ".join(work), setup="\n    ".join(setup))
    return support.run_script(source, XLA_EXT_DOWNCAST=1, **settings)


def test_what_a_collective_spreads_is_spoiled_on_every_device():
    work = [
        "total, count = xm.all_reduce('sum', own), table.sum()",
        "torch_xla.sync()",
        "for _ in range(2):",
        "    try: total.cpu()",
        "    except RuntimeError as error: sys.stdout.write(f'{count.item()} {error}'[:29] + ';')",
    ]
    output = support.output_of(run_job(work, CPU_NUM_DEVICES=2))
    assert output == "6 xla-ext: index out of range;" * 4


def test_a_worker_reports_what_it_has_not_read():
    result = run_job(["torch_xla.sync()"], CPU_NUM_DEVICES=2)
    assert result.returncode == 1
    assert "The value is 9" in result.stderr


@pytest.mark.slow
def test_a_thread_does_not_wait_for_ever_for_one_that_has_raised():
    result = run_job(["own.cpu()", "xm.all_reduce('sum', table).cpu()"], CPU_NUM_DEVICES=2)
    assert result.returncode == 1
    assert "the job was ended" in result.stderr
    assert "The value is 9" in result.stderr


@pytest.mark.slow
def test_a_process_is_ended_too_but_not_while_it_saves(tmp_path):
    setup = [
        "import os, time",
        "class TwoProcesses(plugins.DevicePlugin):",
        f"    def library_path(self): return '{support.CPU_PLUGIN}/xla_cpu_pjrt.so'",
        "    def physical_chip_count(self): return 2",
        "    def configure_multiprocess(self, rank, size): pass",
        "plugins.register_plugin('TWO', TwoProcesses())",
        "class SlowToPickle:",
        "    def __reduce__(self): return time.sleep(12) or (int, (7,))",
    ]
    work = [
        "if os.environ['PJRT_LOCAL_PROCESS_RANK'] == '1':",
        f"    while not os.path.exists('{tmp_path}/saved'): time.sleep(0.1)",
        "    table[torch.tensor([9]).to('xla')].cpu()",
        f"torch.save(SlowToPickle(), '{tmp_path}/saved')",
        "time.sleep(3600)",
    ]
    result = run_job(work, setup, PJRT_DEVICE="TWO")
    assert result.returncode == 1
    assert "the job was ended" in result.stderr
    assert torch.load(tmp_path / "saved", weights_only=False) == 7
