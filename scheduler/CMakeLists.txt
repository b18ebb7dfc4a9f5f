detfuse_layer(scheduler detfuse_ir)
