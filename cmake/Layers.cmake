# Host arithmetic must round as the kernels' does, so nothing is contracted into an FMA.
add_compile_options(-Wall -Wextra -Werror=switch -ffp-contract=off)

# Makes the static library detfuse_<name> from the sources of the current folder and below.
function(detfuse_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(detfuse_${name} STATIC ${sources})
  target_include_directories(detfuse_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(detfuse_${name} PUBLIC ${ARGN} PRIVATE detfuse_llvm_support)
endfunction()
