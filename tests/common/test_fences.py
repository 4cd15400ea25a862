"""No test on x86, or under emulation, can show a missing fence. These show that a fence is what it claims."""

import numba
import pytest
from llvmlite import binding

from spinal.common import libc
from spinal.common.kernels import OPTIONS
from spinal.common.records import shared_zeros


def accesses_on_aarch64(kernel):
    """Return a kernel's stores and barriers in order, as they are compiled for aarch64."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("aarch64-linux-gnu").create_target_machine()
    module = binding.parse_assembly(kernel.inspect_llvm(kernel.signatures[0]))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    body = machine.emit_assembly(module).partition("\tret")[0]
    return [word for word in body.split() if word in ("str", "dmb")]


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="needs the compiler")
@pytest.mark.parametrize("fence", [libc.fence, libc.full_fence], ids=["fence", "full_fence"])
def test_a_fence_in_a_kernel_is_a_barrier_between_the_stores_on_aarch64(fence):
    @numba.njit(**OPTIONS)
    def publish(words):
        words[0] = 7
        fence()
        words[1] = 1

    publish(words := shared_zeros(2, int))
    assert list(words) == [7, 1]
    assert accesses_on_aarch64(publish)[:3] == ["str", "dmb", "str"]


def test_python_calls_the_compiled_fence_where_the_processor_reorders(monkeypatch):
    monkeypatch.setattr(libc, "_REORDERS", True)
    libc.full_fence_for_python()
    hits = libc.full_fence_for_python.cache_info().hits
    libc.fence()
    assert libc.full_fence_for_python.cache_info().hits == hits + 1
