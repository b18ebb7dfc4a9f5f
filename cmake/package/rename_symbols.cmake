# Adds a suffix to each symbol that OBJECT defines, but for those that name detfuse, so that a
# program can link to an LLVM of its own, of any version. Making them local would not do: the linker
# would still merge inline functions with the program's by name, and drop ours.

execute_process(COMMAND ${NM} --defined-only --format=just-symbols ${OBJECT}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" symbols "${symbols}")
# The rest are the compiler's labels and its reference to the unwinder.
list(FILTER symbols EXCLUDE REGEX "7detfuse|^detfuse_|^\\.L|^DW\\.ref\\.")
list(REMOVE_DUPLICATES symbols)
list(TRANSFORM symbols REPLACE ".+" "\\0 \\0.detfuse\n")
file(WRITE ${OBJECT}.names ${symbols})
execute_process(COMMAND ${OBJCOPY} --redefine-syms=${OBJECT}.names ${OBJECT}
                COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE ${OBJECT}.names)
