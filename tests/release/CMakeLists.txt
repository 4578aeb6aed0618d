# Built here so that it gets warnings and clang-tidy. client_only/ builds it as a user would.
add_library(client_program_in_tree OBJECT client_program.cc)
target_link_libraries(client_program_in_tree PRIVATE bevserve::client)
