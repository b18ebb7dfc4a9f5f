detfuse_layer(scheduler detfuse_ir)
# Its files use the same names for their own helpers.
set_target_properties(detfuse_scheduler PROPERTIES UNITY_BUILD OFF)
