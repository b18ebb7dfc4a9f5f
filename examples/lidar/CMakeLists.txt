# A whole C project. With detfuse installed by pip:
#
#   cmake -B build -Ddetfuse_DIR="$(python -m detfuse --cmake-dir)" && cmake --build build
#   python save_pillars.py pillars.df
#   build/pillars pillars.df SWEEP.bin 5 results.bin
cmake_minimum_required(VERSION 3.22)
project(pillars LANGUAGES C)

if(NOT TARGET detfuse::c)
  find_package(detfuse 0.1 REQUIRED)
endif()
add_executable(pillars pillars.c)
target_link_libraries(pillars PRIVATE detfuse::c)
