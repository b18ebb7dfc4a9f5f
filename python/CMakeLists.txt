# From Python 3.12, a wheel's build adds the component for the stable ABI.
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
detfuse_require(Python_FOUND "Python 3.10 or newer, with its headers" "sudo apt-get install python3-dev")
find_package(nanobind 3.1 QUIET CONFIG)
detfuse_require(nanobind_FOUND "nanobind 3.1 or newer"
                "pip install nanobind, then pass -DCMAKE_PREFIX_PATH=SITE_PACKAGES")
file(STRINGS ${DETFUSE_DLPACK_INCLUDE_DIR}/dlpack/dlpack.h exchange_api LIMIT_COUNT 1
     REGEX DLPackExchangeAPI)
detfuse_require(exchange_api "DLPack 1.2 or newer for its Python module"
                "pip install apache-tvm-ffi, then pass -DDETFUSE_DLPACK_INCLUDE_DIR=SITE_PACKAGES/tvm_ffi/include")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_DOMAIN detfuse NB_SUPPRESS_WARNINGS NOMINSIZE STABLE_ABI ${sources})
target_link_libraries(_core PRIVATE detfuse::shared detfuse_llvm_support)
target_compile_definitions(_core PRIVATE DETFUSE_VERSION="${PROJECT_VERSION}")
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib BUILD_WITH_INSTALL_RPATH ON)
# A RUNPATH would switch off the interpreter's own path. Under conda the system's libstdc++ would
# then be loaded, and it is too old for a later `import torch`.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION detfuse)
endif()

# With <build>/python on PYTHONPATH, the package runs from the build folder and from live sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/detfuse)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB old_entries ${package}/*)
foreach(entry ${old_entries})
  if(IS_SYMLINK ${entry} AND NOT EXISTS ${entry})
    file(REMOVE ${entry})
  endif()
endforeach()
file(CREATE_LINK ${DETFUSE_LIBRARY_DIR} ${package}/lib SYMBOLIC)
if(DETFUSE_INSTALL)
  file(CREATE_LINK ${DETFUSE_HEADERS_DIR} ${package}/include SYMBOLIC)
  add_dependencies(_core detfuse_headers)
endif()
set(source ${CMAKE_CURRENT_SOURCE_DIR}/detfuse)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${source} ${source}/*.py* ${source}/*/__init__.py)
list(TRANSFORM entries REPLACE "/__init__.py$" "")
foreach(entry ${entries})
  file(CREATE_LINK ${source}/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

# PyTorch finds the torch.compile backend through the metadata that an installed package has.
set(pyproject ${PROJECT_SOURCE_DIR}/pyproject.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pyproject})
file(STRINGS ${pyproject} entry_point REGEX "^detfuse = ")
string(REPLACE "\"" "" entry_point "${entry_point}")
file(WRITE ${package}.dist-info/entry_points.txt "[torch_dynamo_backends]\n${entry_point}\n")
file(WRITE ${package}.dist-info/METADATA
  "Metadata-Version: 2.1\nName: detfuse\nVersion: ${PROJECT_VERSION}\n")
