add_executable(example_crops crops.cpp)
target_link_libraries(example_crops PRIVATE detfuse::detfuse)

add_test(NAME example_crops COMMAND example_crops)
set_tests_properties(example_crops PROPERTIES
  ENVIRONMENT DETFUSE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernel_cache
  PASS_REGULAR_EXPRESSION "box 0 has mean level 59.5\nbox 1 has mean level 189.5\nBoundsError: roi_align")
