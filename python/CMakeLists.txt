find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_DOMAIN detfuse NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_link_libraries(_core PRIVATE detfuse::detfuse detfuse_dlpack)
target_compile_definitions(_core PRIVATE DETFUSE_VERSION="${PROJECT_VERSION}")
# Our LLVM must not meet another one in the process, such as Triton's.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _core LIBRARY DESTINATION detfuse COMPONENT python)

# With <build>/python on PYTHONPATH, the package runs from the build folder and from live sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/detfuse)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/detfuse detfuse/*.py*)
foreach(module ${modules} torch)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/detfuse/${module} ${package}/${module} SYMBOLIC)
endforeach()

# PyTorch finds the torch.compile backend through the metadata that an installed package has.
set(pyproject ${PROJECT_SOURCE_DIR}/pyproject.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pyproject})
file(STRINGS ${pyproject} entry_point REGEX "^detfuse = ")
string(REPLACE "\"" "" entry_point "${entry_point}")
file(WRITE ${package}.dist-info/entry_points.txt "[torch_dynamo_backends]\n${entry_point}\n")
file(WRITE ${package}.dist-info/METADATA
  "Metadata-Version: 2.1\nName: detfuse\nVersion: ${PROJECT_VERSION}\n")
