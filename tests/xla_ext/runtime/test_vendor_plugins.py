"""Ways in which vendors' plugins and builds differ from the CPU's.

The plugin is OpenXLA's real one, with some entries of its table changed before xla-ext wraps it.
"""

import json
import subprocess

import pytest

from tests import support
from xla_ext._frontends.torch import environment

PLUGIN = """
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include "pjrt_c_api.h"

static PJRT_Api api, cpu;

// As a plugin on several hosts does: it borrows the data, and cannot take it for the call alone.
static PJRT_Error* upload(PJRT_Client_BufferFromHostBuffer_Args* args) {
  if (args->host_buffer_semantics == PJRT_HostBufferSemantics_kImmutableOnlyDuringCall) abort();
  args->host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableZeroCopy;
  return cpu.PJRT_Client_BufferFromHostBuffer(args);
}

// As a run that only compiles does.
static PJRT_Error* read_back(PJRT_Buffer_ToHostBuffer_Args* args) {
  PJRT_Error* error = cpu.PJRT_Buffer_ToHostBuffer(args);
  if (error || !args->dst || !getenv("JUNK")) return error;
  cpu.PJRT_Event_Await(&(PJRT_Event_Await_Args){PJRT_Event_Await_Args_STRUCT_SIZE, 0, args->event});
  memset(args->dst, 0x5A, args->dst_size);
  return NULL;
}

const PJRT_Api* GetPjrtApi(void) {
  const PJRT_Api* (*get)(void) = dlsym(dlopen(CPU_PLUGIN, RTLD_LAZY), "GetPjrtApi");
  api = cpu = *get();
  api.pjrt_api_version.minor_version = 999;
  api.PJRT_Client_BufferFromHostBuffer = upload;
  api.PJRT_Buffer_ToHostBuffer = read_back;
  return &api;
}
"""
SCRIPT = """
    import ctypes, json, os, torch, torch_xla
    vars(torch_xla._XLAC).pop("_xla_get_platform_version", None)  # as in Tenstorrent's build
    torch.__version__ = type(torch.__version__)("2.11.0+cpu")
    import xla_ext
    from xla_ext._runtime.interposer import library

    # Large, so that the allocator aligns it for borrowing, and unmaps it when it is freed.
    ids = torch.arange(3 * 2**20)
    moved = ids.to("xla")
    seen = {"late upload": torch.equal((moved + 2**40 - 2**40).cpu(), ids)}

    def lookup():
        try:
            torch.ones(3).to("xla")[torch.tensor([5, 7]).to("xla")].cpu()
        except RuntimeError as error:
            return "index out of range" in str(error)

    seen["real run raises"] = lookup()
    os.environ["JUNK"] = "1"
    seen["junk run raises"] = lookup()
    get_api = library.loaded().GetPjrtApi
    get_api.restype = ctypes.POINTER(ctypes.c_int)
    seen["minor version"] = get_api()[9]
    print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    plugin = tmp_path_factory.mktemp("plugin") / "plugin.so"
    options = [
        f"-I{support.CPU_PLUGIN}/include",
        f'-DCPU_PLUGIN="{support.CPU_PLUGIN}/xla_cpu_pjrt.so"',
        "-fPIC",
    ]
    command = ["cc", "-xc", "-shared", *options, "-", "-o", plugin]
    subprocess.run(command, input=PLUGIN, text=True, check=True)
    settings = {"PJRT_DEVICE": "LIBRARY", "PJRT_LIBRARY_PATH": plugin, "XLA_EXT_DOWNCAST": 1}
    return json.loads(support.output_of(support.run_script(SCRIPT, **settings)))


def test_a_plugin_that_reads_late_a_later_version_and_a_run_that_only_compiles(seen):
    header = (support.CPU_PLUGIN / "include/pjrt_c_api.h").read_text()
    assert f"#define PJRT_API_MINOR {seen.pop('minor version')}\n" in header
    assert seen == {"late upload": True, "real run raises": True, "junk run raises": None}


@pytest.mark.parametrize(
    ("torch", "torch_xla"),
    [("2.11.0+cpu", "2.9.0+gited8a445"), ("2.8.0", "2.8.1"), ("2.10.0a0+git1", "2.10.0.dev2026")],
)
def test_vendors_versions_are_accepted(torch, torch_xla):
    assert environment.version_problem({"torch": torch, "torch_xla": torch_xla}) is None


def test_builds_that_do_not_fit_each_other_get_a_remedy():
    problem = environment.import_problem(ImportError("_XLAC.so: undefined symbol: _ZN3c10"))
    assert "not built for each other. Run: pip install" in problem
    assert environment.import_problem(ImportError("No module named 'yaml'")) is None
