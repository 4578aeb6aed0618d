find_package(indicators CONFIG REQUIRED)
find_package(libjpeg-turbo CONFIG REQUIRED)

bevserve_sources(sources .)
add_executable(bevctl ${sources})
target_compile_definitions(bevctl PRIVATE BEVSERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(bevctl PRIVATE
    bevserve::client bevserve_codec CLI11::CLI11 indicators::indicators libjpeg-turbo::turbojpeg
    nlohmann_json::nlohmann_json PNG::PNG)
set_target_properties(bevctl PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

install(TARGETS bevctl RUNTIME DESTINATION bin COMPONENT runtime)
