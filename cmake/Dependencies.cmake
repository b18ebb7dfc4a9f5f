find_package(LLVM REQUIRED CONFIG)

add_library(detfuse_llvm_support INTERFACE)
target_include_directories(detfuse_llvm_support SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(detfuse_llvm_support INTERFACE LLVMSupport)
