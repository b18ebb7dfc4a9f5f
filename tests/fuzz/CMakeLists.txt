# The fuzzer: a library, which tests/cpp/fuzz runs a slice of, and the program behind ./dev fuzz.

# Its time goes to the compiler and the interpreter, but for the columns of index_arithmetic.cpp.
add_compile_options(-O0)
set_source_files_properties(index_arithmetic.cpp PROPERTIES COMPILE_OPTIONS -O1)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(detfuse_fuzz STATIC ${sources})
set_target_properties(detfuse_fuzz PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(detfuse_fuzz PUBLIC detfuse_test_support)
target_compile_definitions(detfuse_fuzz PRIVATE
                           DETFUSE_KEPT_FILES="${PROJECT_SOURCE_DIR}/tests/python/saved/files")

add_executable(fuzz main.cpp)
target_link_libraries(fuzz PRIVATE detfuse_fuzz)
target_compile_definitions(fuzz PRIVATE DETFUSE_FUZZ_CACHE_DIR="${CMAKE_CURRENT_BINARY_DIR}/kernel_cache")
