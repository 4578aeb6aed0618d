# bevserve::geometry needs only Abseil; bevserve::kernels adds the CPU and CUDA kernels.
set(geometry_sources
    quote.cc read_file.cc suggest.cc geometry/grid.cc geometry/lens.cc geometry/projection.cc
    geometry/resample.cc geometry/rig.cc geometry/transform.cc geometry/view_transform.cc)
add_library(bevserve_geometry ${geometry_sources})
target_link_libraries(bevserve_geometry PUBLIC absl::status absl::statusor absl::strings absl::span)
target_include_directories(bevserve_geometry PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:include/bevserve>)
target_compile_features(bevserve_geometry PUBLIC cxx_std_17)
# Without contraction the CPU and the GPU round alike, and so choose the same cells. Users need the
# flags too, since the maths is inline.
target_compile_options(bevserve_geometry PUBLIC
    $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>
    $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false --expt-relaxed-constexpr -Xcompiler=-ffp-contract=off>)

add_library(bevserve_kernels
    cpu/convert.cc cpu/image.cc cpu/plan.cc cpu/planar.cc cpu/pool.cc cpu/sum_cells.cc
    cpu/thread_pool.cc
    cpu/boxes.cc cuda/boxes/boxes.cu
    cpu/class_map.cc cuda/class_map.cu
    cpu/depth_image.cc cuda/depth_image.cu
    cpu/join.cc cuda/join.cu
    packing.cc cpu/packing.cc cuda/packing/packing.cu
    cuda/canary.cu cuda/copy.cu cuda/device_code.cu cuda/error.cc cuda/kernel_chain.cc
    cuda/planar.cu cuda/resources.cc
    cuda/image/colour.cu cuda/image/resize.cu
    cuda/gather/build.cu cuda/gather/plan.cc cuda/gather/plan_builder.cu cuda/gather/pool.cu
    cuda/strips/choice.cc cuda/strips/device.cc cuda/strips/plan.cu cuda/strips/planner.cu
    cuda/strips/pool.cu cuda/strips/reorder.cu cuda/strips/reorder_aligned.cu)
# Highway includes this file once for each instruction set.
set_source_files_properties(cpu/sum_cells.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(bevserve_kernels PUBLIC
    bevserve_geometry absl::function_ref CUDA::cudart_static Threads::Threads
    PRIVATE hwy::hwy)

# For the LibTorch plug-in. Unlike the geometry, these may contract products and sums.
add_library(bevserve_layers SHARED
    cuda/layers/depthwise.cu cuda/layers/elementwise.cu cuda/layers/layouts.cu
    cuda/layers/narrow_convolution.cu cuda/layers/squeeze.cu)
target_include_directories(bevserve_layers PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(bevserve_layers PRIVATE --expt-relaxed-constexpr)
target_link_libraries(bevserve_layers PRIVATE CUDA::cudart_static)
set_target_properties(bevserve_layers PROPERTIES
    CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
install(TARGETS bevserve_layers LIBRARY DESTINATION lib COMPONENT runtime)

foreach(name IN ITEMS geometry kernels)
  set_target_properties(bevserve_${name} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON)
  add_library(bevserve::${name} ALIAS bevserve_${name})
endforeach()

install(TARGETS bevserve_geometry bevserve_kernels EXPORT bevserve_kernels
        ARCHIVE DESTINATION lib COMPONENT kernels)
# The public headers. One that has been released must keep its path.
set(public_headers
    encoded_view.h limits.h quote.h read_file.h status_macros.h suggest.h views.h
    cpu/convert.h cpu/image.h cpu/plan.h cpu/planar.h cpu/pool.h cpu/thread_pool.h
    cuda/device_code.h cuda/error.h cuda/image.h cuda/kernel_chain.h cuda/plan.h cuda/planar.h
    cuda/pool.h cuda/resources.h cuda/strip_plan.h
    geometry/calibration_vector.h geometry/cells.h geometry/distortion.h geometry/frustum.h
    geometry/grid.h geometry/host_device.h geometry/image.h
    geometry/lens.h geometry/lens_curve.h geometry/projection.h geometry/resample.h geometry/rig.h
    geometry/transform.h geometry/view_transform.h)
foreach(header IN LISTS public_headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION include/bevserve/kernels/${folder} COMPONENT kernels)
endforeach()
install(EXPORT bevserve_kernels NAMESPACE bevserve:: FILE bevserve_kernels-targets.cmake
        DESTINATION lib/cmake/bevserve_kernels COMPONENT kernels)
install(FILES bevserve_kernels-config.cmake
        DESTINATION lib/cmake/bevserve_kernels COMPONENT kernels)
