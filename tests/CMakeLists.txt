find_package(GTest CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
include(GoogleTest)

add_library(test_support support/scenes.cc server/gated_backend.cc)
target_link_libraries(test_support PUBLIC bevserve_pipeline GTest::gmock GTest::gtest_main)

function(bevserve_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 120)
  install(TARGETS ${name} RUNTIME DESTINATION bin COMPONENT checks)
endfunction()

add_library(kernel_cases OBJECT
    kernels/boxes_test.cc kernels/canary_test.cc kernels/class_map_test.cc kernels/copy_test.cc
    kernels/depth_image_test.cc
    kernels/device.cc kernels/encode_test.cc kernels/join_test.cc kernels/packing_test.cc
    kernels/pool_test.cc kernels/proposals_test.cc kernels/resize_test.cc kernels/strip_test.cc)
target_link_libraries(kernel_cases PUBLIC test_support hwy::hwy)
bevserve_test(kernels_test kernels/geometry_test.cc kernels/layers_test.cc)
target_link_libraries(kernels_test PRIVATE bevserve_layers kernel_cases)

# The same cases on the code that older GPUs run, which a newer one compiles from PTX as it loads.
# These objects take the place of the library's. Only scripts/test-gpu runs them.
add_custom_target(old_gpu_tests)
get_target_property(gpu_sources bevserve_kernels SOURCES)
list(FILTER gpu_sources INCLUDE REGEX "[.]cu$")
foreach(capability IN ITEMS 75 80)
  add_executable(kernels_test_${capability} EXCLUDE_FROM_ALL ${gpu_sources})
  add_dependencies(old_gpu_tests kernels_test_${capability})
  target_link_libraries(kernels_test_${capability} PRIVATE kernel_cases)
  set_target_properties(kernels_test_${capability} PROPERTIES
      CUDA_ARCHITECTURES ${capability}-virtual EXPORT_COMPILE_COMMANDS OFF)
  install(TARGETS kernels_test_${capability} RUNTIME DESTINATION bin COMPONENT checks)
endforeach()
add_library(oldest_gpu_case OBJECT kernels/oldest_gpu_test.cc)
target_link_libraries(oldest_gpu_case PUBLIC test_support)
target_link_libraries(kernels_test_75 PRIVATE oldest_gpu_case)

bevserve_sources(sources server)
list(FILTER sources EXCLUDE REGEX gated_backend)
bevserve_test(server_test ${sources})
target_link_libraries(server_test PRIVATE JPEG::JPEG)
foreach(call IN ITEMS cudaMalloc cudaFree cudaHostAlloc cudaFreeHost cudaDeviceSynchronize)
  target_link_options(server_test PRIVATE LINKER:--wrap=${call})
endforeach()

bevserve_test(client_test
    client/client_test.cc client/files_test.cc client/live_window_test.cc client/video_stream_test.cc)
target_link_libraries(client_test PRIVATE bevserve::client bevserve_frontend yaml-cpp::yaml-cpp)

bevserve_test(fuzz_test fuzz/fuzz_test.cc fuzz/mutate.cc)
target_link_libraries(fuzz_test PRIVATE bevserve::client bevserve_frontend)

# These spend their time in the libraries, so optimising them would only slow the build.
foreach(target IN ITEMS server_test client_test fuzz_test)
  target_compile_options(${target} PRIVATE -O0)
endforeach()

add_library(scripted_runtime MODULE faults/scripted_runtime.cc faults/trap.cu)
target_include_directories(scripted_runtime PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(scripted_runtime PROPERTIES
    OUTPUT_NAME bevserve_onnx LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/scripted)
install(TARGETS scripted_runtime LIBRARY DESTINATION lib/scripted COMPONENT checks)

add_subdirectory(release)

# Built here so that it gets warnings and clang-tidy, and again below against the installed library.
add_library(consumer_in_tree OBJECT install/consumer.cc)
target_link_libraries(consumer_in_tree PRIVATE bevserve::kernels)

set(staging ${CMAKE_CURRENT_BINARY_DIR}/installed)
add_test(NAME Install.KernelsInstallAlone
    COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --component kernels --prefix ${staging})
add_test(NAME Install.AnotherProjectUsesThem
    COMMAND ${CMAKE_CTEST_COMMAND}
        --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/install ${CMAKE_CURRENT_BINARY_DIR}/consumer
        --build-generator ${CMAKE_GENERATOR}
        --build-options -DCMAKE_PREFIX_PATH=${staging} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
                        -DCUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/..
        --test-command consumer)
set_tests_properties(Install.KernelsInstallAlone PROPERTIES FIXTURES_SETUP installed_kernels)
set_tests_properties(Install.AnotherProjectUsesThem PROPERTIES FIXTURES_REQUIRED installed_kernels)
