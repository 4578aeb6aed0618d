find_package(indicators CONFIG REQUIRED)
find_package(libjpeg-turbo CONFIG REQUIRED)

add_library(bevserve_client
    cpp/boxes.cc cpp/channel.cc cpp/client.cc cpp/expand.cc cpp/npy.cc cpp/resuming_stream.cc
    cpp/rig_file.cc cpp/sample.cc cpp/shared_memory.cc cpp/stream_history.cc cpp/target.cc
    cpp/tensor.cc)
add_library(bevserve::client ALIAS bevserve_client)
target_link_libraries(bevserve_client
    PUBLIC bevserve::geometry bevserve_messages
    PRIVATE bevserve_service nlohmann_json::nlohmann_json OpenSSL::Crypto)
target_compile_features(bevserve_client PUBLIC cxx_std_20)

add_executable(bevctl
    cli/bench.cc cli/box_picture.cc cli/canvas.cc cli/check.cc cli/coverage.cc
    cli/drive.cc cli/grid_picture.cc cli/image_file.cc cli/infer.cc cli/legend.cc cli/load.cc
    cli/main.cc cli/map_picture.cc cli/models.cc cli/request.cc cli/result_picture.cc
    cli/top_view.cc)
target_compile_definitions(bevctl PRIVATE BEVSERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(bevctl PRIVATE
    bevserve::client CLI11::CLI11 indicators::indicators nlohmann_json::nlohmann_json PNG::PNG
    libjpeg-turbo::turbojpeg bevserve_codec bevserve_diagnosis bevserve_settings)

install(TARGETS bevctl RUNTIME DESTINATION bin COMPONENT runtime)
