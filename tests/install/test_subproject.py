import subprocess
import sysconfig


def test_a_program_compiles_after_add_subdirectory_with_either_header(checkout, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(app CXX)
        set(DETFUSE_BUILD_TESTS OFF)
        add_subdirectory("{checkout}" detfuse)
        add_executable(app main.cpp)
        target_link_libraries(app PRIVATE detfuse::detfuse)
    """)
    (tmp_path / "main.cpp").write_text("""
        #include "csrc/detfuse.h"
        #include <detfuse/detfuse.h>
        int main() { detfuse::Graph graph(DETFUSE_VERSION); }
    """)
    packages = f"-DCMAKE_PREFIX_PATH={sysconfig.get_path('platlib')}"
    subprocess.run(["cmake", "-B", "build", "-G", "Ninja", packages], cwd=tmp_path, check=True)
    subprocess.run(["ninja", "CMakeFiles/app.dir/main.cpp.o"], cwd=tmp_path / "build", check=True)
    # The project's own `cmake --install` gets nothing of detfuse's.
    subprocess.run(["cmake", "--install", "build", "--prefix", "out"], cwd=tmp_path, check=True)
    assert not (tmp_path / "out").exists()
