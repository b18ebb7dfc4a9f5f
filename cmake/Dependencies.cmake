# Finds what the library needs, and says how to install what is missing.

function(detfuse_require found what how)
  if(NOT ${found})
    message(FATAL_ERROR "detfuse needs ${what}. To get it:\n  ${how}\n")
  endif()
endfunction()

# LLVM 14's package needs C.
include(CheckLanguage)
foreach(language CXX C)
  if(NOT CMAKE_${language}_COMPILER)
    check_language(${language})
    set(compiler ${CMAKE_${language}_COMPILER})
    # Its answer would outlast the installing of one, and lacks any arguments that CXX has.
    unset(CMAKE_${language}_COMPILER)
    unset(CMAKE_${language}_COMPILER CACHE)
    detfuse_require(compiler "a C++20 compiler" "sudo apt-get install g++")
  endif()
  enable_language(${language})
endforeach()
include(CheckIncludeFileCXX)
check_include_file_cxx(source_location DETFUSE_HAS_CXX20)
detfuse_require(DETFUSE_HAS_CXX20 "a newer C++20 compiler than ${CMAKE_CXX_COMPILER}"
                "sudo apt-get install g++-12, then start a new build with CXX=g++-12")

# LLVM is linked statically and its symbols are hidden, so that another copy in the same process
# (Numba's, Triton's) never meets this one.
find_package(LLVM QUIET CONFIG)
if(LLVM_FOUND AND LLVM_VERSION_MAJOR GREATER_EQUAL 14)
  set(llvm_usable TRUE)
endif()
detfuse_require(llvm_usable "LLVM 14 or newer (-DLLVM_DIR=... picks one)"
                "sudo apt-get install llvm-dev libzstd-dev zlib1g-dev")

add_library(detfuse_llvm_support INTERFACE)
target_include_directories(detfuse_llvm_support SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(detfuse_llvm_support INTERFACE LLVMSupport)
target_link_options(detfuse_llvm_support INTERFACE LINKER:--exclude-libs,ALL LINKER:--gc-sections)

llvm_map_components_to_libnames(llvm_jit_libraries asmparser orcjit nativecodegen transformutils)
add_library(detfuse_llvm_jit INTERFACE)
target_link_libraries(detfuse_llvm_jit INTERFACE ${llvm_jit_libraries} detfuse_llvm_support)

# llvm_needs: those libraries, and all that they link to. LLVM's package does not say when one of
# the system's is missing.
set(llvm_needs)
set(pending ${llvm_jit_libraries})
while(pending)
  list(POP_FRONT pending library)
  if(NOT TARGET ${library})
    if(library MATCHES "(.+)::")
      detfuse_require(FALSE "${CMAKE_MATCH_1}, which LLVM links to"
                      "sudo apt-get install libncurses-dev libzstd-dev zlib1g-dev")
    endif()
  elseif(NOT library IN_LIST llvm_needs)
    list(APPEND llvm_needs ${library})
    get_property(links TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
    list(APPEND pending ${links})
  endif()
endwhile()

find_package(ZLIB QUIET)
detfuse_require(ZLIB_FOUND "zlib" "sudo apt-get install zlib1g-dev")
find_package(Threads REQUIRED)
find_package(OpenMP QUIET COMPONENTS CXX)
detfuse_require(OpenMP_CXX_FOUND "OpenMP" "sudo apt-get install g++  # for Clang: libomp-dev")

# Only CUDA's headers are used: the driver and NVRTC are opened at run time.
find_path(DETFUSE_CUDA_INCLUDE_DIR nvrtc.h
          HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
          PATH_SUFFIXES include nvidia/cu13/include
          DOC "The folder with cuda.h and nvrtc.h: a toolkit's, or nvidia/cu13/include of NVIDIA's wheels")
foreach(header cuda.h nvrtc.h nvtx3/nvToolsExt.h)
  if(NOT EXISTS ${DETFUSE_CUDA_INCLUDE_DIR}/${header})
    detfuse_require(FALSE "${header} of CUDA 12 or 13"
                    "pip install nvidia-cuda-runtime nvidia-cuda-nvrtc nvidia-nvtx, then pass -DDETFUSE_CUDA_INCLUDE_DIR=SITE_PACKAGES/nvidia/cu13/include")
  endif()
endforeach()
add_library(detfuse_cuda_headers INTERFACE)
target_include_directories(detfuse_cuda_headers SYSTEM INTERFACE ${DETFUSE_CUDA_INCLUDE_DIR})

find_path(DETFUSE_DLPACK_INCLUDE_DIR dlpack/dlpack.h PATH_SUFFIXES tvm_ffi/include
          DOC "The folder with dlpack/dlpack.h. The Python module needs version 1.2 or newer")
if(NOT EXISTS ${DETFUSE_DLPACK_INCLUDE_DIR}/dlpack/dlpack.h)
  detfuse_require(FALSE "dlpack/dlpack.h" "sudo apt-get install libdlpack-dev")
endif()
add_library(detfuse_dlpack INTERFACE)
target_include_directories(detfuse_dlpack SYSTEM INTERFACE ${DETFUSE_DLPACK_INCLUDE_DIR})
