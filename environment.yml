# What building the programs and running the demo need. scripts/lib/env.sh installs it on first use.
# tests/environment.yml has the rest.
name: bevserve
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain. The old sysroot lets the package run on any distribution with glibc 2.28.
  - gxx_linux-64=14.4
  - sysroot_linux-64=2.28
  - cuda-version=13.0
  - cuda-nvcc=13.0
  - cuda-cudart-dev=13.0
  - cuda-cudart-static=13.0
  - cuda-cccl=13.0
  - cuda-nvtx-dev=13.0
  - libnvjpeg-dev=13.0
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  # Libraries
  - libgrpc=1.80
  - libprotobuf=6.33
  - libabseil=20260107
  - spdlog=1.17
  - prometheus-cpp=1.3
  - cpp-httplib=0.43
  - libjpeg-turbo=3.2
  - libpng=1.6
  - zlib=1.3
  - openssl=3.6
  - yaml-cpp=0.8
  - nlohmann_json=3.12
  - cli11=2.7
  - indicators=2.3
  - libhwy=1.4
  - onnxruntime-cpp=1.24=*cpu
  # The Python package and the demo
  - python=3.12
  - grpcio=1.80
  - protobuf=6.33
  - numpy=2.5
  - pillow=12.3
  - pyyaml=6.0
  - scipy=1.17
  - tqdm=4.70
