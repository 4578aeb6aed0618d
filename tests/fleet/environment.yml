# A C library that is new enough for perf_analyzer's wheel. scripts/test-fleet installs it.
name: bevserve-fleet
channels:
  - conda-forge
  - nodefaults
dependencies:
  - sysroot_linux-64=2.39
