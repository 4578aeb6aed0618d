find_package(JPEG REQUIRED)
find_package(opentelemetry-cpp CONFIG REQUIRED COMPONENTS exporters_otlp_http)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
# Its CMake package would switch on TLS and compression, which the metrics port does not use.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)

file(READ model/models.yaml presets_yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS model/models.yaml)
configure_file(core/build_info.cc.in build_info.cc @ONLY)

# What models.yaml says, which bevctl reads too.
add_library(bevserve_settings
    model/box_settings.cc model/history_settings.cc model/map_settings.cc model/model.cc
    model/int8_scales.cc model/models_file.cc model/network_hash.cc model/network_settings.cc model/onnx_external_data.cc
    ${CMAKE_CURRENT_BINARY_DIR}/build_info.cc)
target_link_libraries(bevserve_settings
    PUBLIC bevserve::geometry
    PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto protobuf::libprotobuf yaml-cpp::yaml-cpp)

# What looks wrong in a rig, which bevctl also reports without a server.
add_library(bevserve_diagnosis validation/diagnosis.cc)
target_link_libraries(bevserve_diagnosis PUBLIC bevserve::geometry)

# Image files on the host, which bevctl draws too.
add_library(bevserve_codec
    codec/decode.cc codec/exif.cc codec/huffman_scan.cc codec/jpeg.cc codec/jpeg_encoder.cc
    codec/jpeg_reader.cc codec/png.cc)
target_link_libraries(bevserve_codec
    PUBLIC bevserve::geometry absl::function_ref PRIVATE JPEG::JPEG PNG::PNG)

# Every layer below the front end. It is free of gRPC, so that it can be tested alone and under
# ThreadSanitizer. docs/architecture.md has the order of the layers.
add_library(bevserve_pipeline
    core/address.cc core/failure.cc core/frame.cc core/tensor_spec.cc
    device/cpu/cpu_backend.cc device/cpu/cpu_stream.cc
    device/cuda/cuda_backend.cc device/cuda/cuda_stream.cc device/cuda/cuda_workspace.cc
    device/cuda/exported_memory.cc device/cuda/hardware_jpeg.cc
    runtime/batch_check.cc runtime/batch_runner.cc runtime/batcher.cc runtime/network.cc
    runtime/mapped_files.cc runtime/session.cc runtime/synthetic_input.cc
    steps/boxes.cc steps/class_map.cc steps/colour_encoder.cc steps/dense_inputs.cc
    steps/depth_image.cc steps/encoder.cc steps/finite_check.cc steps/grid_network.cc steps/head.cc
    steps/join.cc steps/load_extras.cc steps/load_images.cc steps/load_tensors.cc steps/pool.cc
    steps/program_builder.cc steps/reply.cc steps/repool.cc steps/resize.cc steps/staging.cc
    steps/stereo.cc
    model/box_head.cc model/build_program.cc model/head_maps.cc model/load.cc model/load_encoder.cc
    model/load_head.cc model/open_network.cc model/registry.cc
    validation/cameras.cc validation/dense.cc validation/extras.cc validation/image.cc
    validation/inputs.cc validation/outputs.cc validation/validate.cc
    exec/budget.cc exec/buffer_cache.cc exec/check_flags.cc exec/continuity.cc exec/executor.cc
    exec/frame_queue.cc exec/history.cc
    exec/history_station.cc exec/lane.cc exec/make_result.cc exec/memory_budget.cc
    exec/output_pool.cc exec/pipeline.cc exec/plan_cache.cc exec/self_test.cc exec/sequence.cc
    exec/start_rules.cc exec/warnings.cc)
target_link_libraries(bevserve_pipeline
    PUBLIC bevserve::kernels bevserve_codec bevserve_settings absl::any_invocable absl::cord
    PRIVATE CUDA::nvjpeg CUDA::nvtx3 spdlog::spdlog ${CMAKE_DL_LIBS})

add_library(bevserve_telemetry
    telemetry/http_server.cc telemetry/log.cc telemetry/metrics.cc telemetry/pipeline_metrics.cc
    telemetry/span_export.cc telemetry/tracer.cc telemetry/tracing_options.cc)
target_include_directories(bevserve_telemetry SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_link_libraries(bevserve_telemetry
    PUBLIC bevserve_pipeline spdlog::spdlog
    PRIVATE absl::log_globals absl::log_initialize absl::log_sink_registry
            nlohmann_json::nlohmann_json opentelemetry-cpp::otlp_http_exporter
            opentelemetry-cpp::trace prometheus-cpp::core)

add_library(bevserve_frontend
    frontend/access.cc frontend/call_state.cc frontend/connection_limit.cc frontend/message_limits.cc
    frontend/open_calls.cc frontend/pem.cc frontend/receive_budget.cc frontend/router.cc
    frontend/rpc_server.cc frontend/stream_call.cc frontend/unary_call.cc
    frontend/oip/descriptions.cc frontend/oip/parameters.cc frontend/oip/protocols.cc
    frontend/oip/raw_contents.cc frontend/oip/reply_writer.cc frontend/oip/request_reader.cc
    frontend/oip/sequence_table.cc frontend/oip/service.cc
    frontend/shared_memory/claims.cc frontend/shared_memory/regions.cc
    frontend/v1/protocols.cc frontend/v1/reply_writer.cc frontend/v1/request_reader.cc
    frontend/v1/service.cc)
target_link_libraries(bevserve_frontend
    PUBLIC bevserve_messages bevserve_telemetry
    PRIVATE bevserve_diagnosis bevserve_inference_service bevserve_service gRPC::grpc++_reflection
            nlohmann_json::nlohmann_json OpenSSL::SSL)

add_executable(bevserve app/flags.cc app/main.cc app/reloader.cc app/serve.cc app/stop_request.cc)
target_link_libraries(bevserve PRIVATE bevserve_frontend CLI11::CLI11 OpenSSL::Crypto)

add_subdirectory(network)

install(TARGETS bevserve RUNTIME DESTINATION bin COMPONENT runtime)
install(FILES model/models.yaml DESTINATION share/bevserve COMPONENT runtime)
