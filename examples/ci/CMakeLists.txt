# cmake -B build -DTEST_WRAPPER='ptctl;record;--mode;snapshot;--on;fail;--on;crash;-o;%n.%p.bin;--'
# From CMake 3.29 on, setting CMAKE_TEST_LAUNCHER does the same with no change to this file.
cmake_minimum_required(VERSION 3.13)
project(sum C)
enable_testing()

add_executable(sum-test sum-test.c)
add_test(NAME sum COMMAND ${TEST_WRAPPER} $<TARGET_FILE:sum-test>)
set_tests_properties(sum PROPERTIES SKIP_RETURN_CODE 77)
