# The release's own sources, built as a user would build them.
#   RELEASE    the release's source tree
#   INSTALLED  the new build's installation
cmake_minimum_required(VERSION 3.28)
project(released_consumers LANGUAGES CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_definitions(NDEBUG)
list(APPEND CMAKE_PREFIX_PATH ${INSTALLED})
find_package(bevserve_kernels CONFIG REQUIRED)

add_subdirectory(${RELEASE}/tests/install released)

# Each header that docs/kernels.md names, alone, and as C++17, which is all that the library asks for.
add_library(headers OBJECT)
foreach(header IN ITEMS cpu/plan cpu/pool cuda/plan cuda/pool cuda/resources cuda/strip_plan geometry/projection)
  file(CONFIGURE OUTPUT ${header}.cc CONTENT "#include \"kernels/${header}.h\"\n")
  target_sources(headers PRIVATE ${PROJECT_BINARY_DIR}/${header}.cc)
endforeach()
target_link_libraries(headers PRIVATE bevserve::kernels)
set_target_properties(headers PROPERTIES CXX_STANDARD 17)

# The release's ONNX plug-in, which the new server must load.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h REQUIRED
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)
cmake_path(GET ONNXRUNTIME_LIBRARY PARENT_PATH onnxruntime_folder)
add_library(plugin MODULE ${RELEASE}/server/network/onnx/plugin.cc)
target_include_directories(plugin PRIVATE ${RELEASE} ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(plugin PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(plugin PROPERTIES
    CXX_STANDARD 20 CXX_VISIBILITY_PRESET hidden BUILD_RPATH ${onnxruntime_folder}
    OUTPUT_NAME bevserve_onnx LIBRARY_OUTPUT_DIRECTORY plugins)
