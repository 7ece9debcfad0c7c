pkg_check_modules(APP_NEEDS REQUIRED IMPORTED_TARGET libpng libjpeg libcurl nettle libwebsockets>=4.1)
pkg_search_module(MSGPACK REQUIRED IMPORTED_TARGET msgpack-c msgpack) # renamed in version 6
find_package(GIF 5.1 REQUIRED) # giflib itself ships no pkg-config file

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.c ${CMAKE_CURRENT_SOURCE_DIR}/python/bridge.c)
pirun_guide_fuzzer(${sources})

# All but main, so that unit tests and fuzz targets can link it.
add_library(pirun_apps STATIC ${sources})
target_include_directories(pirun_apps PUBLIC .)
target_link_libraries(pirun_apps PUBLIC pirun_headers PkgConfig::APP_NEEDS PkgConfig::MSGPACK GIF::GIF)

# Against the sealed library, a call to anything but the public API and the helpers fails to link.
add_executable(pirun main.c)
target_link_libraries(pirun PRIVATE pirun_apps pirun_static pirun_helpers)
set_target_properties(pirun PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The Python package's library has the request layer too, so that Python reads a request with the server's own code.
if(NOT PIRUN_SANITIZE)
    pkg_check_modules(IMAGE_NEEDS REQUIRED IMPORTED_TARGET libpng libjpeg)
    file(GLOB request_sources CONFIGURE_DEPENDS request/*.c image/*.c)
    add_library(pirun_python SHARED python/bridge.c cli/description.c cli/flag_names.c ${request_sources}
                $<TARGET_OBJECTS:pirun_helper_objects> $<TARGET_OBJECTS:pirun_objects>)
    target_include_directories(pirun_python PRIVATE .)
    target_link_libraries(pirun_python PRIVATE pirun_headers PkgConfig::IMAGE_NEEDS PkgConfig::MSGPACK)
    set_target_properties(pirun_python PROPERTIES OUTPUT_NAME pirun-python LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

include(${PROJECT_SOURCE_DIR}/cmake/demo.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/page.cmake)
