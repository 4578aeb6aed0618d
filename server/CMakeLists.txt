find_package(JPEG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
# Its CMake package would switch on TLS and compression, which the metrics port does not use.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)

# Free of gRPC and protobuf, so that it can be tested alone and under ThreadSanitizer.
add_library(bevserve_pipeline
    backend/compute.cc backend/cpu_backend.cc backend/cuda_backend.cc backend/cuda_kernels.cc
    backend/cuda_slot.cc backend/hardware_jpeg.cc backend/trace_range.cc
    codec/huffman_scan.cc codec/jpeg.cc codec/png.cc
    network/network.cc network/session.cc network/tensor_spec.cc
    pipeline/budget.cc pipeline/frame.cc pipeline/frame_queue.cc
    pipeline/output_pool.cc pipeline/packing.cc pipeline/pipeline.cc
    pipeline/plan_cache.cc pipeline/self_test.cc pipeline/slot_runner.cc pipeline/staging.cc
    pipeline/warnings.cc sharing/regions.cc)
target_link_libraries(bevserve_pipeline
    PUBLIC bevserve::kernels absl::any_invocable absl::cord
    PRIVATE CUDA::nvjpeg CUDA::nvtx3 JPEG::JPEG PNG::PNG ${CMAKE_DL_LIBS})

file(READ config/models.yaml presets_yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS config/models.yaml)
configure_file(config/build_info.cc.in build_info.cc @ONLY)
add_library(bevserve_config
    config/address.cc config/model.cc config/models_file.cc config/network_settings.cc
    ${CMAKE_CURRENT_BINARY_DIR}/build_info.cc)
target_link_libraries(bevserve_config
    PUBLIC bevserve::geometry
    PRIVATE OpenSSL::Crypto yaml-cpp::yaml-cpp)

add_library(bevserve_telemetry
    telemetry/http_server.cc telemetry/log.cc telemetry/metrics.cc telemetry/pipeline_metrics.cc)
target_include_directories(bevserve_telemetry SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_link_libraries(bevserve_telemetry
    PUBLIC bevserve_config bevserve_pipeline spdlog::spdlog
    PRIVATE absl::log_globals absl::log_initialize absl::log_sink_registry
            nlohmann_json::nlohmann_json prometheus-cpp::core)

add_library(bevserve_rpc
    rpc/access.cc rpc/batch_call.cc rpc/call_state.cc rpc/dense_reader.cc rpc/frame_reader.cc
    rpc/image_reader.cc rpc/input_reader.cc rpc/message_limits.cc rpc/open_calls.cc
    rpc/output_reader.cc rpc/pem.cc rpc/reply_writer.cc rpc/rpc_server.cc
    rpc/service.cc rpc/shared_reader.cc rpc/stream_call.cc)
target_link_libraries(bevserve_rpc
    PUBLIC bevserve_messages bevserve_telemetry
    PRIVATE bevserve_service gRPC::grpc++_reflection OpenSSL::Crypto)

add_executable(bevserve main.cc serve.cc stop_request.cc config/flags.cc network/load.cc)
target_link_libraries(bevserve PRIVATE bevserve_rpc CLI11::CLI11 OpenSSL::Crypto)

# The plug-in opens ONNX Runtime by name, and finds the one beside its headers through its run path.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h REQUIRED PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)
cmake_path(GET ONNXRUNTIME_LIBRARY PARENT_PATH onnxruntime_folder)
add_library(bevserve_onnx MODULE network/onnx/plugin.cc)
target_include_directories(bevserve_onnx PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(bevserve_onnx SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(bevserve_onnx PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(bevserve_onnx PROPERTIES
    CXX_VISIBILITY_PRESET hidden BUILD_RPATH ${onnxruntime_folder}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_dependencies(bevserve bevserve_onnx)

# Users build the LibTorch plug-in with scripts/build-torch-runtime. This one is for the tests.
find_library(TORCH_CPU_LIBRARY torch_cpu)
find_library(C10_LIBRARY c10)
if(BEVSERVE_BUILD_TESTS AND TORCH_CPU_LIBRARY)
  find_path(TORCH_INCLUDE_DIR ATen/ATen.h REQUIRED)
  add_library(bevserve_torch MODULE network/torch/plugin.cc)
  target_include_directories(bevserve_torch PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(bevserve_torch SYSTEM PRIVATE ${TORCH_INCLUDE_DIR})
  target_link_libraries(bevserve_torch PRIVATE ${TORCH_CPU_LIBRARY} ${C10_LIBRARY})
  set_target_properties(bevserve_torch PROPERTIES
      CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

install(TARGETS bevserve_onnx LIBRARY DESTINATION lib COMPONENT runtime)
install(PROGRAMS ../scripts/build-torch-runtime DESTINATION scripts COMPONENT runtime)
install(FILES network/runtime_adapter.h network/runtime_api.h DESTINATION server/network COMPONENT runtime)
install(FILES network/torch/plugin.cc DESTINATION server/network/torch COMPONENT runtime)
install(TARGETS bevserve RUNTIME DESTINATION bin COMPONENT runtime)
install(FILES config/models.yaml DESTINATION share/bevserve COMPONENT runtime)
