bevserve_sources(sources .)
add_library(bevserve_client ${sources})
add_library(bevserve::client ALIAS bevserve_client)
target_link_libraries(bevserve_client
    PUBLIC bevserve_common PRIVATE bevserve_service nlohmann_json::nlohmann_json OpenSSL::Crypto)
target_compile_features(bevserve_client PUBLIC cxx_std_20)
