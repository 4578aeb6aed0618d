find_package(opentelemetry-cpp CONFIG REQUIRED COMPONENTS exporters_otlp_http)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
# Its CMake package would switch on TLS and compression, which the metrics port does not use.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)

file(READ model/models.yaml presets_yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS model/models.yaml)
configure_file(core/build_info.cc.in build_info.cc @ONLY)

# Messages that are no part of the API.
set(private_protos model/onnx_tensors steps/tracks/state)
list(TRANSFORM private_protos APPEND .proto OUTPUT_VARIABLE protos)
list(TRANSFORM private_protos APPEND .pb.cc OUTPUT_VARIABLE sources)
list(TRANSFORM private_protos APPEND .pb.h OUTPUT_VARIABLE headers)
add_custom_command(
    OUTPUT ${sources} ${headers}
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. ${protos}
    DEPENDS ${protos} VERBATIM)
add_library(bevserve_private_messages ${sources})
set_target_properties(bevserve_private_messages PROPERTIES UNITY_BUILD OFF COMPILE_OPTIONS "")
target_include_directories(bevserve_private_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(bevserve_private_messages PUBLIC protobuf::libprotobuf)

# Every layer below telemetry. It is free of gRPC, so that it can be tested alone and under
# ThreadSanitizer. docs/architecture.md has the order of the layers.
bevserve_sources(sources core device video runtime program model steps loading validation admission exec)
list(FILTER sources EXCLUDE REGEX "/runtime/plugins/|/video/libavcodec/")
# NVDEC's headers declare their own copy of the driver's types, which clashes with cuda.h.
set_source_files_properties(video/nvdec.cc ${CMAKE_CURRENT_BINARY_DIR}/build_info.cc
    PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(bevserve_pipeline ${sources} ${CMAKE_CURRENT_BINARY_DIR}/build_info.cc)
target_link_libraries(bevserve_pipeline
    PUBLIC bevserve::kernels bevserve_codec bevserve_common absl::any_invocable absl::cord
    PRIVATE bevserve_private_messages CUDA::nvjpeg CUDA::nvtx3 nlohmann_json::nlohmann_json
            OpenSSL::Crypto spdlog::spdlog yaml-cpp::yaml-cpp ${CMAKE_DL_LIBS})

bevserve_sources(sources telemetry)
add_library(bevserve_telemetry ${sources})
target_include_directories(bevserve_telemetry SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_link_libraries(bevserve_telemetry
    PUBLIC bevserve_pipeline spdlog::spdlog
    PRIVATE absl::log_globals absl::log_initialize absl::log_sink_registry
            nlohmann_json::nlohmann_json opentelemetry-cpp::otlp_http_exporter
            opentelemetry-cpp::trace prometheus-cpp::core)

bevserve_sources(sources frontend)
add_library(bevserve_frontend ${sources})
target_link_libraries(bevserve_frontend
    PUBLIC bevserve_telemetry
    PRIVATE bevserve_inference_service bevserve_service gRPC::grpc++_reflection
            nlohmann_json::nlohmann_json OpenSSL::SSL)

bevserve_sources(sources app)
add_executable(bevserve ${sources})
target_link_libraries(bevserve PRIVATE bevserve_frontend CLI11::CLI11 OpenSSL::Crypto)

add_subdirectory(runtime/plugins)
add_subdirectory(video/libavcodec)

install(TARGETS bevserve RUNTIME DESTINATION bin COMPONENT runtime)
install(FILES model/models.yaml DESTINATION share/bevserve COMPONENT runtime)
