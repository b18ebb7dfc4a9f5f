# Narrower registers take other paths through the scheduler and the LLVM printer.
foreach(isa avx2 sse2)
  foreach(suite codegen scheduler)
    add_test(NAME ${suite}_${isa} COMMAND test_${suite} --gtest_filter=-*Cuda)
    set_tests_properties(${suite}_${isa} PROPERTIES ENVIRONMENT DETFUSE_CPU_ISA=${isa})
  endforeach()
endforeach()
