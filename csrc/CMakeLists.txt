detfuse_layer(csrc detfuse_runtime detfuse_dlpack)
add_library(detfuse::detfuse ALIAS detfuse_csrc)
