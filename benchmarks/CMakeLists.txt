add_library(bevserve_workload workload.cc)
target_link_libraries(bevserve_workload PUBLIC bevserve::client bevserve_rpc)

add_executable(pool_bench gpu_timer.cc plain_pool.cu pool_bench.cc)
add_executable(lane_bench lane_bench.cc)
foreach(benchmark IN ITEMS pool_bench lane_bench)
  target_link_libraries(${benchmark} PRIVATE bevserve_workload)
  install(TARGETS ${benchmark} RUNTIME DESTINATION bin COMPONENT checks)
endforeach()
