file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB_RECURSE gpu_kernels CONFIGURE_DEPENDS *.cl *.cu)
pirun_guide_fuzzer(${sources})

# What knows nothing of policies, and so may serve the command line too.
file(GLOB helper_sources CONFIGURE_DEPENDS base/*.c huggingface/*.c formats/decimal.c formats/json*.c formats/npy.c)
list(REMOVE_ITEM sources ${helper_sources})

add_library(pirun_headers INTERFACE)
target_include_directories(pirun_headers INTERFACE . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(pirun_headers INTERFACE PkgConfig::LIBRARY_NEEDS Threads::Threads ${CMAKE_DL_LIBS} m)

add_library(pirun_helper_objects OBJECT ${helper_sources})
add_library(pirun_objects OBJECT ${sources})
pirun_embed(pirun_objects ${gpu_kernels})
target_link_libraries(pirun_helper_objects PRIVATE pirun_headers)
target_link_libraries(pirun_objects PRIVATE pirun_headers)
set(objects $<TARGET_OBJECTS:pirun_helper_objects> $<TARGET_OBJECTS:pirun_objects>)

add_library(pirun_helpers STATIC $<TARGET_OBJECTS:pirun_helper_objects>)
target_link_libraries(pirun_helpers PUBLIC pirun_headers)

# The library with its internals in view, for the tests.
add_library(pirun_internals STATIC ${objects})
target_link_libraries(pirun_internals PUBLIC pirun_headers)

if(PIRUN_SANITIZE)
    add_library(pirun_static ALIAS pirun_internals)
    return()
endif()

add_library(pirun_shared SHARED ${objects})
target_link_libraries(pirun_shared PRIVATE pirun_headers)
set_target_properties(pirun_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

# Hidden visibility does nothing for an archive, so its objects are merged into one, whose hidden symbols can be made
# local. Apple's linker does that as it merges.
set(sealed ${CMAKE_CURRENT_BINARY_DIR}/pirun.o)
if(APPLE)
    # The compiler tells it the architecture and the platform. Apple's clang still makes common symbols, which would
    # stay global.
    list(TRANSFORM CMAKE_OSX_ARCHITECTURES PREPEND "-arch;" OUTPUT_VARIABLE architectures)
    set(linker ${CMAKE_C_COMPILER} -nostdlib ${architectures})
    if(CMAKE_OSX_DEPLOYMENT_TARGET)
        list(APPEND linker -mmacosx-version-min=${CMAKE_OSX_DEPLOYMENT_TARGET})
    endif()
    target_compile_options(pirun_helper_objects PRIVATE -fno-common)
    target_compile_options(pirun_objects PRIVATE -fno-common)
else()
    set(linker ${CMAKE_LINKER})
    set(localize COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${sealed})
endif()
add_custom_command(
    OUTPUT ${sealed}
    COMMAND ${linker} -r -o ${sealed} ${objects}
    ${localize}
    DEPENDS pirun_helper_objects pirun_objects ${objects}
    COMMAND_EXPAND_LISTS VERBATIM)
add_library(pirun_static STATIC ${sealed})
target_link_libraries(pirun_static INTERFACE ${LIBRARY_NEEDS_LINK_LIBRARIES} Threads::Threads ${CMAKE_DL_LIBS} m)

foreach(library pirun_shared pirun_static)
    target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME pirun LINKER_LANGUAGE C
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
