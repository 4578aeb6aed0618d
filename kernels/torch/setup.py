"""Compiles the operator against the installed PyTorch, with CUDA kernels if that has CUDA."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path

from setuptools import setup

if importlib.util.find_spec("torch") is None:
    sys.exit("error: install PyTorch first, and then give pip --no-build-isolation")

import torch
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

KERNELS = Path(__file__).resolve().parents[1]
SOURCES = KERNELS / "torch/csrc"
# The C++ files are compiled as one, since most of each one's time would go on PyTorch's headers.
UNITY = KERNELS / "torch/build/operators.cc"
RELEASE = ".".join(torch.__version__.split(".")[:2])

if torch.__version__ < "2.6":
    sys.exit(f"error: bevserve-torch needs PyTorch 2.6 or later, and this is {torch.__version__}")

names = ["arguments", "autograd", "cpu_operators", "library"]
sources = [UNITY]
if torch.version.cuda:
    names.append("cuda_operators")
    sources += [*SOURCES.glob("*.cu"), KERNELS / "detail/gather/build.cu"]
UNITY.parent.mkdir(exist_ok=True)
UNITY.write_text("".join(f'#include "kernels/torch/csrc/{name}.cc"\n' for name in names))

# Without contraction, a point falls in the same cell as it does in the server.
flags = {
    "cxx": ["-O2", "-g0", "-ffp-contract=off", "-fopenmp"],
    "nvcc": ["-O3", "--fmad=false", "-Xcompiler=-ffp-contract=off"],
}
# PyTorch turns these conversions off for the sake of its own 16-bit types.
flags["nvcc"] += ["-U__CUDA_NO_HALF_CONVERSIONS__", "-U__CUDA_NO_BFLOAT16_CONVERSIONS__"]

make_extension: Callable[..., object] = CUDAExtension if torch.version.cuda else CppExtension
extension = make_extension(
    "bevserve_torch._operators",
    list(map(str, sources)),
    include_dirs=[str(KERNELS.parent)],
    extra_compile_args=flags,
    py_limited_api=True,  # It uses nothing of Python's, so one wheel serves every Python.
)
setup(
    install_requires=[f"torch=={RELEASE}.*"],
    ext_modules=[extension],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
