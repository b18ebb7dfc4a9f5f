add_subdirectory(lidar)

add_executable(example_crops crops.cpp)
target_link_libraries(example_crops PRIVATE detfuse::detfuse)

add_test(NAME example_crops COMMAND example_crops)
set_tests_properties(example_crops PROPERTIES
  ENVIRONMENT DETFUSE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernel_cache
  PASS_REGULAR_EXPRESSION "box 0 has mean level 59.5\nbox 1 has mean level 189.5\nBoundsError: roi_align")

# It links to libcuda.so.1 with no run path. The double serves as the stub, so no driver is needed
# to build it, and as the driver too where there is no GPU.
add_executable(example_serving serving.cpp)
target_link_libraries(example_serving PRIVATE detfuse::detfuse detfuse_cuda_headers -l:libcuda.so.1)
target_link_options(example_serving PRIVATE -L$<TARGET_FILE_DIR:cudouble>)
add_dependencies(example_serving cudouble)

if(NOT EXISTS /dev/nvidiactl AND NOT EXISTS /dev/dxg)
  set(emulate $<TARGET_FILE_DIR:cudouble>/emulate)
endif()
add_test(NAME example_serving COMMAND ${emulate} $<TARGET_FILE:example_serving>)
string(CONCAT frames
  "street: 2 in image 0 <class 1 at 28 16 60 48> <class 2 at 76 72 108 104>, "
  "1 in image 1 <class 0 at 8 80 72 144>\n"
  "empty: 0 in image 0, 0 in image 1\n"
  "unknown camera: BoundsError: [^\n]*7[^\n]*\n"
  "good again: 0 in image 0, 1 in image 1 <class 1 at 24 16 88 80>\n")
set_tests_properties(example_serving PROPERTIES
  ENVIRONMENT DETFUSE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernel_cache
  PASS_REGULAR_EXPRESSION "${frames}")
