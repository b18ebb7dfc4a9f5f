# Host arithmetic must round as the kernels' does, so nothing is contracted into an FMA.
add_compile_options(-ffp-contract=off)
add_compile_options(-Wall -Wextra -Werror=switch -Wno-missing-field-initializers)
# GCC 12 sees overlaps in std::string's concatenation that are not there.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)
endif()
# GCC takes a source file that a unity build includes for a header.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()
# The time that matters is spent in generated code, and -O3 only makes the build slower.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(DETFUSE_SANITIZERS
    -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all --coverage)
function(detfuse_sanitize library)
  target_compile_options(${library} PRIVATE ${DETFUSE_SANITIZERS} -Og -g1 -fprofile-update=atomic)
  target_compile_definitions(${library} PRIVATE _GLIBCXX_ASSERTIONS)
  # The linker keeps the first copy of an inline function, and the tests' copies have no checks.
  target_link_options(${library} INTERFACE ${DETFUSE_SANITIZERS}
                      LINKER:--whole-archive,$<TARGET_FILE:${library}>,--no-whole-archive)
endfunction()

# A unity build joins a few files of one folder, so a new file leaves other folders' units cached.
function(detfuse_group_sources library sources)
  set_target_properties(${library} PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} folder)
    list(LENGTH files_in_${folder} count)
    list(APPEND files_in_${folder} ${source})
    math(EXPR unit "${count} / 8")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}_${unit})
  endforeach()
endfunction()

# Makes the static library detfuse_<name> from the sources of the current folder and below.
function(detfuse_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(detfuse_${name} STATIC ${sources})
  detfuse_group_sources(detfuse_${name} "${sources}")
  # The linker chooses what libdetfuse.so exports (library/exports.map.in), so declarations need no
  # marks. Nothing may replace a function, so each is inlined and called as a hidden one would be.
  set_target_properties(detfuse_${name} PROPERTIES CXX_VISIBILITY_PRESET default)
  target_compile_options(detfuse_${name} PRIVATE -fno-semantic-interposition)
  target_include_directories(detfuse_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(detfuse_${name} PUBLIC ${ARGN} PRIVATE detfuse_llvm_support)
  if(DETFUSE_SANITIZE)
    detfuse_sanitize(detfuse_${name})
  endif()
endfunction()
