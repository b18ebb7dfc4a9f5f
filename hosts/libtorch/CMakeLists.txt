# The library must name libtorch_cpu.so as a dependency, so that the loader finds PyTorch's functions
# there, and starts it first. An empty library of that name does for the link, and is never installed.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(detfuse_empty_torch SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
set_target_properties(detfuse_empty_torch PROPERTIES OUTPUT_NAME torch_cpu EXPORT_COMPILE_COMMANDS OFF)

detfuse_host_library(detfuse_torch functions.cpp kernels.cpp registration.cpp stack.cpp tensors.cpp)
target_include_directories(detfuse_torch PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(detfuse_torch PRIVATE
  -Wl,--push-state,--no-as-needed detfuse_empty_torch -Wl,--pop-state ${CMAKE_DL_LIBS})
# With a PyTorch before 2.10, loading fails, and not the first call. Its ops cannot be taken back.
target_link_options(detfuse_torch PRIVATE LINKER:-z,now LINKER:-z,nodelete)

# As in the installed package.
target_link_options(detfuse_torch INTERFACE LINKER:--no-as-needed)
add_library(detfuse::torch ALIAS detfuse_torch)
