"""A worker whose BLAS would pick a kernel far below the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import nearbench
from nearbench.running import blas

AVX512 = "flags : avx2 fma avx512f avx512cd avx512bw avx512dq avx512vl"
# Its BLAS does not know the CPU, and it finds neighbours only on a kernel that it was told to use.
OLD_BLAS = """
import os, threadpoolctl, fakes
KERNEL = os.environ.get("OPENBLAS_CORETYPE", "Prescott")
pool = {"user_api": "blas", "internal_api": "openblas", "version": "0.3.15", "architecture": KERNEL}
threadpoolctl.threadpool_info = lambda: [pool]

class Old(fakes.Brute):
    def search(self, queries, k):
        assert KERNEL == "Haswell"
        return super().search(queries, k)
"""


@pytest.fixture(autouse=True)
def cpu(monkeypatch, tmp_path):
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)
    monkeypatch.setattr(blas, "CPU_INFO", tmp_path / "cpuinfo")
    return blas.CPU_INFO.write_text


@pytest.mark.parametrize(
    ("found", "flags", "wanted"),
    [
        ("openblas 0.3.15 Prescott; openblas 0.3.30 SkylakeX", AVX512, "SkylakeX"),
        ("openblas 0.3.15 Prescott", "flags : avx2 fma avx512f", "Haswell"),
        ("openblas 0.3.15 Prescott", "flags : sse3", ""),
        ("openblas 0.3.30 Zen", AVX512, ""),
        ("openblas 0.3.30 neoversen1", "Features : asimd", ""),
    ],
)
def test_only_a_poor_kernel_is_replaced_and_only_by_one_that_the_cpu_runs(cpu, found, flags, wanted):
    cpu(flags)
    assert blas.better_kernel(found) == wanted


def test_the_users_own_choice_stands(cpu, monkeypatch):
    cpu(AVX512)
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Prescott")
    assert not blas.better_kernel("openblas 0.3.15 Prescott")


@pytest.mark.processes
def test_the_worker_gets_the_kernel_and_the_winners_code_sets_it(cpu, experiment):
    cpu("flags : avx2 fma")
    Path("old.py").write_text(OLD_BLAS)
    matrix = experiment({"name": "old.py:Old"})
    assert nearbench.run(matrix).blas.tolist() == ["openblas 0.3.15 Haswell"]
    assert "OPENBLAS_CORETYPE=Haswell" in Path("results/matrix/report.html").read_text(encoding="utf-8")
    code = nearbench.tune(matrix, 0.5, out="tuned").code
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)})
    assert done.returncode == 0
