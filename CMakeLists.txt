cmake_minimum_required(VERSION 3.28)

# Machine code for each generation from Turing to Blackwell, and PTX for later ones.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100-real 120)
endif()
set(CMAKE_BUILD_TYPE Release CACHE STRING "Debug, Release or RelWithDebInfo")
project(bevserve VERSION 0.1.0 LANGUAGES CXX CUDA)

option(BEVSERVE_KERNELS_ONLY "Build only the kernel library, with just CUDA, Abseil and Highway" OFF)
option(BEVSERVE_BUILD_TESTS "Build the tests and benchmarks" ON)
option(BEVSERVE_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CUDA_STANDARD 17)  # nvcc 13.0 crashes on some standard containers under C++20
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)  # so that the programs start on a host with no driver
set(CMAKE_COMPILE_WARNING_AS_ERROR ${BEVSERVE_WERROR})
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# The prebuilt Abseil's ABI needs NDEBUG in every build type.
add_compile_definitions(NDEBUG)
add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra;-lineinfo>")
# A unity build compiles many sources as one. It takes a fraction of the time from scratch, since
# most of a source's time goes on Abseil's and gRPC's headers.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
if(CMAKE_UNITY_BUILD)
  # GCC takes a source file that is included for a header, and warns of its anonymous namespace.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()

# A dependency caches this. Left to it, the second configure would change every compile command.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(absl CONFIG REQUIRED)
find_package(CUDAToolkit 13.0 REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(Threads REQUIRED)
add_subdirectory(kernels)
if(BEVSERVE_KERNELS_ONLY)
  return()
endif()

find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PNG REQUIRED)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client)
install(FILES LICENSE README.md DESTINATION . COMPONENT runtime)
install(DIRECTORY docs DESTINATION . COMPONENT runtime)

if(BEVSERVE_BUILD_TESTS)
  enable_testing()
  set(CMAKE_UNITY_BUILD OFF)  # the tests' files reuse the names of their helpers
  add_subdirectory(benchmarks)
  add_subdirectory(kernels/torch)
  add_subdirectory(tests)
  # What scripts/test-gpu and the Python benchmark need away from the checkout.
  install(DIRECTORY benchmarks scripts tests DESTINATION . COMPONENT checks
          FILES_MATCHING PATTERN "*.py" PATTERN "*.onnx" PATTERN models.yaml)
  install(DIRECTORY client/python DESTINATION client COMPONENT checks PATTERN __pycache__ EXCLUDE)
  install(DIRECTORY kernels DESTINATION . COMPONENT checks PATTERN build EXCLUDE)
  install(PROGRAMS scripts/build-torch-operator scripts/test-gpu DESTINATION scripts COMPONENT checks)
  install(FILES pyproject.toml DESTINATION . COMPONENT checks)
endif()
