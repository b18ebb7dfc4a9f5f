detfuse_layer(csrc detfuse_runtime)
add_library(detfuse::detfuse ALIAS detfuse_csrc)
