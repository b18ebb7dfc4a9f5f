# A whole C++ project. With detfuse and PyTorch installed by pip:
#
#   cmake -B build -Ddetfuse_DIR="$(python -m detfuse --cmake-dir)" \
#     -DCMAKE_PREFIX_PATH="$(python -c 'import torch; print(torch.__path__[0])')"
#   cmake --build build
cmake_minimum_required(VERSION 3.22)
project(run_model LANGUAGES CXX)

find_package(detfuse 0.1 REQUIRED)

# find_package(Torch) does as well, but with a PyTorch for CUDA it needs the CUDA toolkit.
find_path(torch_headers torch/library.h REQUIRED)
foreach(name torch torch_cpu c10)
  find_library(${name}_library ${name} REQUIRED)
endforeach()

add_executable(run_model run_model.cpp)
target_compile_features(run_model PRIVATE cxx_std_20)
target_include_directories(run_model SYSTEM PRIVATE ${torch_headers})
target_link_libraries(run_model PRIVATE
  detfuse::torch ${torch_library} ${torch_cpu_library} ${c10_library})
# libtorch.so brings in the CUDA back end, though the program calls nothing in it.
target_link_options(run_model PRIVATE LINKER:--no-as-needed)
