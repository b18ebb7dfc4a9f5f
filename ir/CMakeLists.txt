detfuse_layer(ir)
