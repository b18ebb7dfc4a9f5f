# libdetfuse.a: one object that holds the layers and their own LLVM. `system_libraries` is what it
# needs besides.

list(TRANSFORM DETFUSE_LAYERS REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE layer_archives)

set(llvm_archives)
set(system_libraries)
foreach(library IN LISTS llvm_needs)
  get_property(type TARGET ${library} PROPERTY TYPE)
  if(type STREQUAL STATIC_LIBRARY)
    list(APPEND llvm_archives $<TARGET_FILE:${library}>)
  elseif(NOT type STREQUAL INTERFACE_LIBRARY)
    # By the name that the loader uses, such as libz.so.1, so that programs need no -dev package.
    get_property(file TARGET ${library} PROPERTY LOCATION)
    file(REAL_PATH ${file} file)
    string(REGEX REPLACE ".*/(.+\\.so\\.[0-9]+).*" "-l:\\1" file ${file})
    list(APPEND system_libraries ${file})
  endif()
endforeach()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(archive ${CMAKE_CURRENT_BINARY_DIR}/libdetfuse.a)
add_custom_command(
  OUTPUT ${archive}
  COMMAND ${CMAKE_LINKER} -r -o detfuse.o --whole-archive ${layer_archives} --no-whole-archive
          --start-group ${llvm_archives} --end-group
  COMMAND ${CMAKE_COMMAND} -DOBJECT=detfuse.o -DNM=${CMAKE_NM} -DOBJCOPY=${CMAKE_OBJCOPY}
          -P ${here}/rename_symbols.cmake
  COMMAND ${CMAKE_AR} rcs ${archive} detfuse.o
  COMMAND ${CMAKE_COMMAND} -E rm detfuse.o
  DEPENDS ${DETFUSE_LAYERS} ${here}/rename_symbols.cmake
  VERBATIM)
add_custom_target(detfuse_archive ALL DEPENDS ${archive})
install(FILES ${archive} TYPE LIB)
