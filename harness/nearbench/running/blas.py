"""The OpenBLAS inside some wheels is older than the CPU, does not know it, and falls back to a kernel from 2004."""

import os
import re
from pathlib import Path

from nearbench.results.outcome import KERNEL_VARIABLE

_WITHOUT_AVX2 = re.compile(
    r"openblas \S+ (Katmai|Prescott|Core2|Penryn|Dunnington|Nehalem|Sandybridge|Atom|Opteron\w*|Barcelona|Unknown)",
    re.IGNORECASE,
)
# Best first, with the instructions that each needs.
_KERNELS = {
    "SkylakeX": {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"},
    "Haswell": {"avx2", "fma"},
}
CPU_INFO = Path("/proc/cpuinfo")


def better_kernel(blas: str) -> str:
    """For a worker whose inventory shows `blas`. It is empty if there is none, or the user has chosen one."""
    if os.environ.get(KERNEL_VARIABLE) or not _WITHOUT_AVX2.search(blas) or not CPU_INFO.exists():
        return ""
    flags = set(CPU_INFO.read_text().split())
    return next((kernel for kernel, needed in _KERNELS.items() if needed <= flags), "")
