detfuse_layer(csrc detfuse_runtime detfuse_dlpack)
target_compile_features(detfuse_csrc PUBLIC cxx_std_20)
add_library(detfuse::detfuse ALIAS detfuse_csrc)
