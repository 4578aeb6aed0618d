# bevserve::geometry needs only Abseil. Its errors quote the names of cameras.
bevserve_sources(sources .)
add_library(bevserve_geometry ${sources} ${PROJECT_SOURCE_DIR}/common/quote.cc)
add_library(bevserve::geometry ALIAS bevserve_geometry)
set_target_properties(bevserve_geometry PROPERTIES EXPORT_NAME geometry POSITION_INDEPENDENT_CODE ON)
target_link_libraries(bevserve_geometry PUBLIC absl::status absl::statusor absl::strings absl::span)
target_include_directories(bevserve_geometry PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:include/bevserve>)
target_compile_features(bevserve_geometry PUBLIC cxx_std_17)
# Without contraction the CPU and the GPU round alike, and so choose the same cells. Users need the
# flags too, since the maths is inline.
target_compile_options(bevserve_geometry PUBLIC
    $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>
    $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false --expt-relaxed-constexpr -Xcompiler=-ffp-contract=off>)
