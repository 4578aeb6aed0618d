cmake_minimum_required(VERSION 3.28)

# Machine code for each generation from Turing to Blackwell, and PTX for later ones.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100-real 120)
endif()
set(CMAKE_BUILD_TYPE Release CACHE STRING "Debug, Release or RelWithDebInfo")
project(bevserve VERSION 0.1.0 LANGUAGES CXX)

option(BEVSERVE_CLIENT_ONLY "Build only the C++ client library, with no CUDA" OFF)
option(BEVSERVE_KERNELS_ONLY "Build only the kernel library, with just CUDA, Abseil and Highway" OFF)
option(BEVSERVE_BUILD_TESTS "Build the tests and benchmarks" ON)
option(BEVSERVE_WERROR "Treat compiler warnings as errors" OFF)
set(BEVSERVE_SANITIZER_FLAGS "" CACHE STRING "A list of flags for C++ that protoc did not write")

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
# The other objects are the same under each sanitizer, so ccache has them.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${BEVSERVE_SANITIZER_FLAGS}>")
add_link_options(${BEVSERVE_SANITIZER_FLAGS})

# A unity build compiles many sources as one. It takes a fraction of the time, since most of a
# source's time goes on Abseil's and gRPC's headers.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16 CACHE STRING "Sources a unit; 0 is quickest for a build from nothing")
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_UNITY_BUILD_RELOCATABLE ON)  # so that ccache serves any checkout
  include_directories(${PROJECT_SOURCE_DIR})
endif()
# GCC takes a source file that is included for a header, and warns of its anonymous namespace.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)

# Sets `variable` to the C++ and CUDA sources in some folders and below them.
function(bevserve_sources variable)
  list(TRANSFORM ARGN APPEND /*.cc OUTPUT_VARIABLE cxx)
  list(TRANSFORM ARGN APPEND /*.cu OUTPUT_VARIABLE cuda)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${cxx} ${cuda})
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# A dependency caches this. Left to it, the second configure would change every compile command.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(absl CONFIG REQUIRED)
add_subdirectory(kernels/geometry)
if(NOT BEVSERVE_CLIENT_ONLY)
  enable_language(CUDA)
  find_package(CUDAToolkit 13.0 REQUIRED)
  find_package(hwy CONFIG REQUIRED)
  find_package(Threads REQUIRED)
  add_subdirectory(kernels)
endif()
if(BEVSERVE_KERNELS_ONLY)
  return()
endif()

find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(client/cpp)
if(BEVSERVE_CLIENT_ONLY)
  return()
endif()

find_package(CLI11 CONFIG REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
add_subdirectory(common/codec)
add_subdirectory(client/cli)
add_subdirectory(server)
install(FILES LICENSE README.md DESTINATION . COMPONENT runtime)
install(DIRECTORY docs DESTINATION . COMPONENT runtime)

if(BEVSERVE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(benchmarks)
  add_subdirectory(kernels/torch)
  add_subdirectory(tests)
  # What scripts/test-gpu and the Python benchmark need away from the checkout.
  install(DIRECTORY benchmarks examples tests DESTINATION . COMPONENT checks
          FILES_MATCHING PATTERN "*.py" PATTERN "*.onnx" PATTERN models.yaml)
  install(DIRECTORY client/python DESTINATION client COMPONENT checks PATTERN __pycache__ EXCLUDE)
  install(DIRECTORY kernels DESTINATION . COMPONENT checks PATTERN build EXCLUDE)
  install(PROGRAMS scripts/build-torch-operator scripts/test-gpu DESTINATION scripts COMPONENT checks)
  install(FILES pyproject.toml DESTINATION . COMPONENT checks)
endif()
