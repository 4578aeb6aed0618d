# JPEG and PNG on the host, for the server and for bevctl's pictures.
bevserve_sources(sources .)
add_library(bevserve_codec ${sources})
target_link_libraries(bevserve_codec
    PUBLIC bevserve::geometry absl::function_ref PRIVATE JPEG::JPEG PNG::PNG)
