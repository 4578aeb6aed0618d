# The plug-in opens ONNX Runtime by name, and finds the one beside its headers through its run path.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h REQUIRED PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)
cmake_path(GET ONNXRUNTIME_LIBRARY PARENT_PATH onnxruntime_folder)
add_library(bevserve_onnx MODULE onnx/cuda_graph.cc onnx/plugin.cc)
target_include_directories(bevserve_onnx PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(bevserve_onnx SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(bevserve_onnx PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
set_target_properties(bevserve_onnx PROPERTIES
    CXX_VISIBILITY_PRESET hidden BUILD_RPATH ${onnxruntime_folder}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_dependencies(bevserve bevserve_onnx bevserve_layers)

# Users build the LibTorch plug-in with scripts/build-torch-runtime. This one is for the tests.
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h PATH_SUFFIXES lib/python3.12/site-packages/include)
find_library(TORCH_CPU_LIBRARY torch_cpu)
find_library(C10_LIBRARY c10)
if(BEVSERVE_BUILD_TESTS AND TORCH_CPU_LIBRARY)
  find_path(TORCH_INCLUDE_DIR ATen/ATen.h REQUIRED)
  file(GLOB torch_sources CONFIGURE_DEPENDS torch/*.cc)
  add_library(bevserve_torch MODULE ${torch_sources})
  # No CUDA build of PyTorch is at hand to link these with. They get warnings and clang-tidy.
  file(GLOB torch_cuda_sources CONFIGURE_DEPENDS torch/cuda/*.cc)
  add_library(bevserve_torch_cuda OBJECT ${torch_cuda_sources})
  target_include_directories(bevserve_torch_cuda SYSTEM PRIVATE
      ${CUDNN_FRONTEND_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(bevserve_torch_cuda PRIVATE
      C10_CUDA_NO_CMAKE_CONFIGURE_FILE CUDNN_FRONTEND_SKIP_JSON_LIB)
  foreach(target IN ITEMS bevserve_torch bevserve_torch_cuda)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
    target_include_directories(${target} SYSTEM PRIVATE ${TORCH_INCLUDE_DIR})
    target_compile_options(${target} PRIVATE -O1)  # PyTorch's headers are slow to optimise
  endforeach()
  target_link_libraries(bevserve_torch PRIVATE ${TORCH_CPU_LIBRARY} ${C10_LIBRARY})
  target_link_options(bevserve_torch PRIVATE LINKER:-soname,libtorch_python.so) # see that script
  set_target_properties(bevserve_torch PROPERTIES
      CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

install(TARGETS bevserve_onnx LIBRARY DESTINATION lib COMPONENT runtime)
install(PROGRAMS ${PROJECT_SOURCE_DIR}/scripts/build-torch-runtime ${PROJECT_SOURCE_DIR}/scripts/install-runtime
        DESTINATION scripts COMPONENT runtime)
install(FILES runtime_adapter.h runtime_api.h DESTINATION server/runtime/plugins COMPONENT runtime)
install(DIRECTORY torch DESTINATION server/runtime/plugins COMPONENT runtime)
install(FILES ${PROJECT_SOURCE_DIR}/kernels/views.h DESTINATION kernels COMPONENT runtime)
install(FILES ${PROJECT_SOURCE_DIR}/kernels/detail/layers/activation.h ${PROJECT_SOURCE_DIR}/kernels/detail/layers/layers.h
        DESTINATION kernels/detail/layers COMPONENT runtime)
if(CUDNN_FRONTEND_INCLUDE_DIR)
  install(DIRECTORY ${CUDNN_FRONTEND_INCLUDE_DIR}/ DESTINATION cudnn-frontend/include COMPONENT runtime
          FILES_MATCHING PATTERN "*.h")
  file(GLOB frontend_licence ${CUDNN_FRONTEND_INCLUDE_DIR}/../nvidia_cudnn_frontend-*/licenses/*)
  install(FILES ${frontend_licence} DESTINATION cudnn-frontend COMPONENT runtime)
endif()
