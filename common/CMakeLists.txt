# What clients and the server share. quote.cc is part of bevserve::geometry.
add_library(bevserve_common annex_b.cc diagnosis.cc read_file.cc rig_json.cc rig_reader.cc suggest.cc)
target_link_libraries(bevserve_common
    PUBLIC bevserve::geometry bevserve_messages PRIVATE nlohmann_json::nlohmann_json)
