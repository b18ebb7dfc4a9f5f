# The driver double: a stand-in libcuda.so.1, and the wrapper of NVRTC that hands it the sources.

find_package(Boost QUIET CONFIG COMPONENTS context)
detfuse_require(Boost_FOUND "Boost.Context for its tests" "sudo apt-get install libboost-context-dev")
find_program(CUDOUBLE_GXX NAMES g++-14 g++-13 g++-12 g++ DOC "Compiles kernels for the driver double")
detfuse_require(CUDOUBLE_GXX "g++ 12 or newer for its tests" "sudo apt-get install g++-12")
find_file(CUDOUBLE_NVRTC NAMES libnvrtc.so.13 libnvrtc.so.12
          HINTS ${DETFUSE_CUDA_INCLUDE_DIR}/.. PATHS /usr/local/cuda /usr
          PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE}
          DOC "The NVRTC that compiles kernels under the driver double")
detfuse_require(CUDOUBLE_NVRTC "NVRTC for its tests"
                "pip install nvidia-cuda-nvrtc, then pass -DCUDOUBLE_NVRTC=PATH_OF_libnvrtc.so.13")

add_library(cudouble_image STATIC image.cpp)
target_include_directories(cudouble_image PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(cudouble_image PUBLIC detfuse_cuda_headers detfuse_llvm_support ${CMAKE_DL_LIBS})

add_library(cudouble_nvrtc MODULE nvrtc.cpp)
target_compile_definitions(cudouble_nvrtc PRIVATE CUDOUBLE_NVRTC="${CUDOUBLE_NVRTC}")
target_link_libraries(cudouble_nvrtc PRIVATE cudouble_image)

add_library(cudouble MODULE api.cpp api_graphs.cpp api_kernels.cpp api_work.cpp compiler.cpp
                            driver.cpp grid.cpp memory.cpp monitor.cpp profiler.cpp streams.cpp)
set_target_properties(cudouble PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
target_link_options(cudouble PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-Bsymbolic-functions)
target_compile_definitions(cudouble PRIVATE CUDOUBLE_GXX="${CUDOUBLE_GXX}")
target_link_libraries(cudouble PRIVATE cudouble_image Boost::context Threads::Threads)
add_dependencies(cudouble cudouble_nvrtc)
configure_file(shim.inc shim.inc COPYONLY)
configure_file(emulate emulate COPYONLY)

# For tests that include client.h.
add_library(detfuse_double_client INTERFACE)
target_include_directories(detfuse_double_client INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(detfuse_double_client
                           INTERFACE CUDOUBLE_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(detfuse_double_client INTERFACE detfuse_cuda_headers ${CMAKE_DL_LIBS})
add_dependencies(detfuse_double_client cudouble)
