set_directory_properties(PROPERTIES COMPILE_OPTIONS "")  # warnings and sanitizers are for our code

# bevserve_messages has no gRPC in it, which keeps the files that use only messages quick to build.
set(protos)
set(message_sources)
foreach(name IN ITEMS tensor rig model frame service)
  list(APPEND protos ${CMAKE_CURRENT_SOURCE_DIR}/bevserve/v1/${name}.proto)
  list(APPEND message_sources bevserve/v1/${name}.pb.cc bevserve/v1/${name}.pb.h)
endforeach()
set(service_sources bevserve/v1/service.grpc.pb.cc bevserve/v1/service.grpc.pb.h)

# The descriptor set serves clients in languages that load one at run time.
add_custom_command(
    OUTPUT ${message_sources} ${service_sources} bevserve.binpb
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
            --descriptor_set_out=bevserve.binpb ${protos}
    DEPENDS ${protos} VERBATIM)

# protoc gives the private names of every file the same spelling.
set_source_files_properties(${message_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(bevserve_messages ${message_sources})
target_include_directories(bevserve_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(bevserve_messages PUBLIC protobuf::libprotobuf)

add_library(bevserve_service ${service_sources})
target_link_libraries(bevserve_service PUBLIC bevserve_messages gRPC::grpc++)

# The Open Inference Protocol, for the server alone: its clients have their own copies.
set(inference_proto ${CMAKE_CURRENT_SOURCE_DIR}/inference/inference.proto)
set(inference_sources pb.cc pb.h grpc.pb.cc grpc.pb.h)
list(TRANSFORM inference_sources PREPEND inference/inference.)
add_custom_command(
    OUTPUT ${inference_sources}
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${inference_proto}
    DEPENDS ${inference_proto} VERBATIM)
add_library(bevserve_inference_service EXCLUDE_FROM_ALL ${inference_sources})
target_include_directories(bevserve_inference_service SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(bevserve_inference_service PUBLIC protobuf::libprotobuf gRPC::grpc++)

install(DIRECTORY bevserve DESTINATION share/bevserve/proto COMPONENT runtime)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/bevserve.binpb DESTINATION share/bevserve COMPONENT runtime)
