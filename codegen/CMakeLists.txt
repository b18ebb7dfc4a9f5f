detfuse_layer(codegen detfuse_scheduler)
# Its files use the same names for their own helpers.
set_target_properties(detfuse_codegen PROPERTIES UNITY_BUILD OFF)
