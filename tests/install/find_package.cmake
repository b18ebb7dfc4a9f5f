# Installs the build in BUILD, moves the result, and builds and runs two projects on it: that in
# consumer/, with the static library, and the C example, with the shared one.

set(folder ${BUILD}/tests/install)
set(prefix "${folder}/moved prefix")

function(run)
  execute_process(COMMAND ${ARGV} OUTPUT_VARIABLE output ECHO_OUTPUT_VARIABLE
                  COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

file(REMOVE_RECURSE ${folder})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${folder}/prefix)
file(RENAME ${folder}/prefix ${prefix})

file(GLOB_RECURSE files RELATIVE ${prefix} ${prefix}/*)
foreach(file IN LISTS files)
  if(NOT file MATCHES "^include/detfuse/|/libdetfuse[a-z_]*\\.(a|so)$|/cmake/detfuse/"
     OR file MATCHES "/(codegen|detail|scheduler)/")
    message(FATAL_ERROR "${file} is installed, and is no part of the public package")
  endif()
  if(NOT file MATCHES "\\.(a|so)$")
    file(STRINGS ${prefix}/${file} lines REGEX "#include <(llvm|cuda|nvrtc|nvtx)|/llvm-|-lLLVM")
    if(lines)
      message(FATAL_ERROR "${file} needs LLVM or CUDA: ${lines}")
    endif()
  endif()
endforeach()

run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/consumer -B ${folder}/consumer
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_PREFIX_PATH=${prefix} -DVERSION=${VERSION})
run(${CMAKE_COMMAND} --build ${folder}/consumer)
set(ENV{DETFUSE_CACHE_DIR} ${folder}/kernel_cache)
run(${folder}/consumer/app)
if(NOT output STREQUAL "detfuse ${VERSION} keeps 1 2\nShapeError\nits own LLVM\n")
  message(FATAL_ERROR "The program's output is wrong")
endif()

run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/../../examples/lidar -B ${folder}/lidar
    -DCMAKE_PREFIX_PATH=${prefix})
run(${CMAKE_COMMAND} --build ${folder}/lidar)
execute_process(COMMAND ${folder}/lidar/pillars missing.df - 4 - ERROR_VARIABLE errors)
if(NOT errors MATCHES "^pillars: .*missing.df")
  message(FATAL_ERROR "The C program's error is wrong: ${errors}")
endif()
file(REMOVE_RECURSE ${folder})
