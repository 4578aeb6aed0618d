# What testing and linting need beside ../environment.yml. scripts/lib/env.sh installs both files
# into one environment, and then requirements.txt.
dependencies:
  - gtest=1.17
  - gmock=1.17
  - patchelf=0.19
  - hatchling=1.32
  - matplotlib-base=3.11
  - pip
  - pytest=9.1
  - onnx=1.21
  - pytorch=2.10=cpu_generic*
  - torchvision=0.25=cpu*
  # Linters. clang-tidy needs clang's own headers, and cuRAND's to parse CUDA.
  - clang-tools=22.1
  - clang-22=22.1
  - libcurand-dev=10.4
  - buf=1.66
  - shellcheck=0.11
  - ruff=0.16
  - mypy=1.20
  # Clang's sanitizers, and the symbolizer for their reports.
  - compiler-rt22=22.1
  - llvm-tools=22.1
