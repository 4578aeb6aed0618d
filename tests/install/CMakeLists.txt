# A project outside bevserve that uses only the installed kernel library.
cmake_minimum_required(VERSION 3.28)
project(consumer LANGUAGES CXX)
find_package(bevserve_kernels CONFIG REQUIRED)
add_executable(consumer consumer.cc)
target_link_libraries(consumer PRIVATE bevserve::kernels)
