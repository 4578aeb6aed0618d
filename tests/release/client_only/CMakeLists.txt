# A user's project that adds this repository for its client library alone.
cmake_minimum_required(VERSION 3.28)
project(client_only LANGUAGES CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_definitions(NDEBUG)
set(BEVSERVE_CLIENT_ONLY ON CACHE BOOL "")
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)
add_subdirectory(${root} bevserve EXCLUDE_FROM_ALL)

add_executable(client_program ../client_program.cc)
target_link_libraries(client_program PRIVATE bevserve::client)
