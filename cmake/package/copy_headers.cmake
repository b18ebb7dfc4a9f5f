# Copies the C header, ENTRY, and each header of SOURCE that ENTRY leads to, into OUTPUT/detfuse/.
# Their includes get that prefix too, so that "ir/support/error.h" cannot meet a program's header of
# the same name.

set(project_include "#include \"([^\"]+)\"")
# A program that has DLPack's header keeps to its own version. All agree on what detfuse uses.
set(dlpack_include "\
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#include <detfuse/dlpack/dlpack.h>
#endif")

function(copy_header file name)
  if(EXISTS ${OUTPUT}/detfuse/${name})
    return()
  endif()
  file(READ ${file} text)
  string(REGEX MATCHALL "${project_include}" includes "${text}")
  string(REGEX REPLACE "${project_include}" "#include <detfuse/\\1>" text "${text}")
  string(REPLACE "#include <dlpack/dlpack.h>" "${dlpack_include}" text "${text}")
  file(WRITE ${OUTPUT}/detfuse/${name} "${text}")
  list(TRANSFORM includes REPLACE "${project_include}" "\\1")
  foreach(header IN LISTS includes)
    copy_header(${SOURCE}/${header} ${header})
  endforeach()
endfunction()

file(REMOVE_RECURSE ${OUTPUT})
copy_header(${ENTRY} detfuse.h)
copy_header(${SOURCE}/csrc/c_api/c_api.h c_api.h)
file(COPY ${DLPACK}/dlpack/dlpack.h DESTINATION ${OUTPUT}/detfuse/dlpack)
