# libdetfuse.so holds the layers and their LLVM. The Python module and the hosts' libraries all link
# to it, so a process has one runtime however many of them it loads.

list(TRANSFORM DETFUSE_LAYERS REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(detfuse_shared SHARED ${objects})
add_dependencies(detfuse_shared ${DETFUSE_LAYERS})
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
configure_file(exports.map.in ${exports} @ONLY)
set_target_properties(detfuse_shared PROPERTIES
  OUTPUT_NAME detfuse LIBRARY_OUTPUT_DIRECTORY ${DETFUSE_LIBRARY_DIR} LINKER_LANGUAGE CXX
  LINK_DEPENDS ${exports})
target_link_libraries(detfuse_shared PRIVATE detfuse_llvm_jit OpenMP::OpenMP_CXX Threads::Threads
                      ZLIB::ZLIB ${CMAKE_DL_LIBS})
# Its own calls go straight to their functions. It is never unloaded, since its threads and its
# handlers for signals and for fork outlive any host's use of it.
target_link_options(detfuse_shared PRIVATE LINKER:--version-script=${exports}
                    LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
if(DETFUSE_SANITIZE)
  target_link_options(detfuse_shared PUBLIC ${DETFUSE_SANITIZERS})
else()
  target_link_options(detfuse_shared PRIVATE LINKER:--no-undefined)
endif()

configure_file(${PROJECT_SOURCE_DIR}/csrc/c_api/c_api.h
               ${PROJECT_BINARY_DIR}/include/detfuse/c_api.h COPYONLY)
target_include_directories(detfuse_shared INTERFACE ${PROJECT_BINARY_DIR}/include)
target_link_libraries(detfuse_shared INTERFACE detfuse_dlpack)
add_library(detfuse::c ALIAS detfuse_shared)

# The same library, with the C++ API's headers too.
add_library(detfuse_shared_cxx INTERFACE)
target_include_directories(detfuse_shared_cxx INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_features(detfuse_shared_cxx INTERFACE cxx_std_20)
target_link_libraries(detfuse_shared_cxx INTERFACE detfuse_shared)
add_library(detfuse::shared ALIAS detfuse_shared_cxx)

add_custom_target(detfuse_hosts)

# Makes lib<name>.so, a client of the C interface that another program loads. It lies beside
# libdetfuse.so, wherever that is built or installed.
function(detfuse_host_library name)
  add_library(${name} SHARED ${ARGN})
  target_link_libraries(${name} PRIVATE detfuse::c)
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${DETFUSE_LIBRARY_DIR} INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
  if(DETFUSE_INSTALL)
    install(TARGETS ${name} LIBRARY)
  endif()
  add_dependencies(detfuse_hosts ${name})
endfunction()
