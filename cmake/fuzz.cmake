# Gives sources the coverage counters that guide libFuzzer. The kernels and the thread pool go without: they parse
# nothing, and would make every other test of this build several times slower.
function(pirun_guide_fuzzer)
    set(sources ${ARGN})
    list(FILTER sources EXCLUDE REGEX "/src/(compiler/|device/|graph/matrix|base/pool)")
    if(PIRUN_FUZZ)
        set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
    endif()
endfunction()
