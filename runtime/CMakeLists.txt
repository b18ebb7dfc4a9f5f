detfuse_layer(runtime detfuse_codegen)
target_link_libraries(detfuse_runtime PRIVATE detfuse_llvm_jit detfuse_cuda_headers
                      OpenMP::OpenMP_CXX Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(compile/kernel_archive.cpp PROPERTIES
                            COMPILE_DEFINITIONS DETFUSE_VERSION="${PROJECT_VERSION}")
