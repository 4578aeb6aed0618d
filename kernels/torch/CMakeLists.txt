# pip builds the operator, by setup.py. It is compiled here too, for the warnings and clang-tidy.
find_path(TORCH_INCLUDE_DIR ATen/ATen.h)
if(NOT TORCH_INCLUDE_DIR)
  return()
endif()
add_library(torch_operator_in_tree OBJECT
    csrc/arguments.cc csrc/autograd.cc csrc/backward.cu csrc/cpu_operators.cc csrc/cuda_operators.cc
    csrc/forward.cu csrc/library.cc)
target_include_directories(torch_operator_in_tree SYSTEM PRIVATE ${TORCH_INCLUDE_DIR})
# A PyTorch for the CPU has its CUDA headers, all but the one that its build would generate.
target_compile_definitions(torch_operator_in_tree PRIVATE C10_CUDA_NO_CMAKE_CONFIGURE_FILE)
target_link_libraries(torch_operator_in_tree PRIVATE bevserve_geometry CUDA::cudart_static)
# One architecture is enough to find a warning.
set_target_properties(torch_operator_in_tree PROPERTIES CUDA_ARCHITECTURES 90-real)
