# Libraries that other runtimes load to run detfuse's ops. Each is a client of the C interface.
add_subdirectory(libtorch)
add_subdirectory(onnxruntime)
