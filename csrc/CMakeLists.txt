detfuse_layer(csrc detfuse_runtime detfuse_dlpack)
target_link_libraries(detfuse_csrc PRIVATE ZLIB::ZLIB)
set_source_files_properties(c_api/version.cpp PROPERTIES
                            COMPILE_DEFINITIONS DETFUSE_VERSION="${PROJECT_VERSION}")
target_compile_features(detfuse_csrc PUBLIC cxx_std_20)

# What programs link to. As with the installed package, they include <detfuse/detfuse.h>.
configure_file(${PROJECT_SOURCE_DIR}/cmake/package/detfuse.h.in
               ${PROJECT_BINARY_DIR}/include/detfuse/detfuse.h)
add_library(detfuse_public INTERFACE)
target_include_directories(detfuse_public INTERFACE ${PROJECT_BINARY_DIR}/include)
target_link_libraries(detfuse_public INTERFACE detfuse_csrc)
add_library(detfuse::detfuse ALIAS detfuse_public)
