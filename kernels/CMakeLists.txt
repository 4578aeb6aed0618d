bevserve_sources(layer_sources detail/layers)
bevserve_sources(sources cpu cuda detail)
list(REMOVE_ITEM sources ${layer_sources})
add_library(bevserve_kernels ${sources})
add_library(bevserve::kernels ALIAS bevserve_kernels)
set_target_properties(bevserve_kernels PROPERTIES EXPORT_NAME kernels POSITION_INDEPENDENT_CODE ON)
# Highway includes this file once for each instruction set.
set_source_files_properties(detail/cpu/sum_cells.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(bevserve_kernels PUBLIC
    bevserve_geometry absl::function_ref CUDA::cudart_static Threads::Threads
    PRIVATE hwy::hwy)

# For the LibTorch plug-in. Unlike the geometry, these may contract products and sums.
add_library(bevserve_layers SHARED ${layer_sources})
target_include_directories(bevserve_layers PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(bevserve_layers PRIVATE --expt-relaxed-constexpr)
target_link_libraries(bevserve_layers PRIVATE CUDA::cudart_static)
set_target_properties(bevserve_layers PROPERTIES
    CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# Hopper's wgmma is only in code for exactly that generation.
set(architectures ${CMAKE_CUDA_ARCHITECTURES})
list(TRANSFORM architectures REPLACE "^90-real$" 90a-real)
list(TRANSFORM architectures REPLACE "^90$" "90a-real;90-virtual")
set_target_properties(bevserve_layers PROPERTIES CUDA_ARCHITECTURES "${architectures}")
install(TARGETS bevserve_layers LIBRARY DESTINATION lib COMPONENT runtime)

install(TARGETS bevserve_geometry bevserve_kernels EXPORT bevserve_kernels
        ARCHIVE DESTINATION lib COMPONENT kernels)
# The headers that docs/kernels.md names, and those that they include.
file(GLOB public_headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     *.h cpu/*.h cuda/*.h geometry/*.h detail/cuda/kernel_chain.h)
foreach(header IN LISTS public_headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION include/bevserve/kernels/${folder} COMPONENT kernels)
endforeach()
install(EXPORT bevserve_kernels NAMESPACE bevserve:: FILE bevserve_kernels-targets.cmake
        DESTINATION lib/cmake/bevserve_kernels COMPONENT kernels)
install(FILES bevserve_kernels-config.cmake
        DESTINATION lib/cmake/bevserve_kernels COMPONENT kernels)
