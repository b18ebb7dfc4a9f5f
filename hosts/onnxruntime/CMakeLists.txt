# ONNX Runtime hands the library a table of its functions, so there is nothing to find or to link.
detfuse_host_library(detfuse_onnxruntime kernel.cpp memory.cpp registration.cpp tensors.cpp)
target_include_directories(detfuse_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR})
# Sessions keep pointers to the domain, which is made once.
target_link_options(detfuse_onnxruntime PRIVATE LINKER:-z,nodelete)
