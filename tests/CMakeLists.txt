pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_link_libraries(test_support PUBLIC pirun_apps pirun_internals PkgConfig::CMOCKA)

add_custom_target(thread_tests) # those that run under ThreadSanitizer
file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
if(APPLE) # which has no CUDA and no LD_PRELOAD
    list(FILTER unit_tests EXCLUDE REGEX test_cuda)
else()
    add_subdirectory(cuda)
    add_library(shared_disk MODULE preload/shared_disk.c)
    set_target_properties(shared_disk PROPERTIES C_VISIBILITY_PRESET default)
    target_compile_options(shared_disk PRIVATE -fno-sanitize=all)
    target_link_options(shared_disk PRIVATE -fno-sanitize=all)
endif()
foreach(source ${unit_tests})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/isolated $<TARGET_FILE:${name}>)
    if(name MATCHES test_cuda)
        target_link_libraries(${name} PRIVATE cuda_double)
    endif()
    if(name MATCHES thread)
        add_dependencies(thread_tests ${name})
    endif()
endforeach()

add_executable(check_cpu_kernels kernels/check_cpu_kernels.c kernels/int8_tiles.c kernels/word_products.c)
target_link_libraries(check_cpu_kernels PRIVATE test_support)
add_test(NAME check_cpu_kernels COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/isolated $<TARGET_FILE:check_cpu_kernels>)

add_executable(write_attention onnx/write_attention.c) # for cli/test_onnx_attention.py
target_link_libraries(write_attention PRIVATE pirun_internals)

foreach(name products parallelism guard)
    add_executable(bench_${name} ${PROJECT_SOURCE_DIR}/bench/${name}.c)
    target_link_libraries(bench_${name} PRIVATE pirun_internals)
    set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endforeach()

# Without libFuzzer they are only compiled, which keeps them in step with the headers.
file(GLOB fuzz_targets CONFIGURE_DEPENDS fuzz/fuzz_*.c)
foreach(source ${fuzz_targets})
    get_filename_component(name ${source} NAME_WE)
    if(PIRUN_FUZZ)
        add_executable(${name} ${source})
        target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    else()
        add_library(${name} OBJECT ${source})
    endif()
    target_link_libraries(${name} PRIVATE test_support)
endforeach()

# Compiled here for the warnings and the linters; tests/cli/test_install.py builds and runs them.
file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*.c)
add_library(examples OBJECT ${examples})
target_include_directories(examples PRIVATE ${PROJECT_SOURCE_DIR}/include)
