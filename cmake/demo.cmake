# The program looks for the demo policy relative to itself, so a build folder or an installation can be moved.
set(demo_source ${PROJECT_SOURCE_DIR}/demo/checkpoint)

function(copy_to_share source name)
    file(GLOB_RECURSE files RELATIVE ${source} CONFIGURE_DEPENDS ${source}/*)
    foreach(file ${files})
        configure_file(${source}/${file} ${PROJECT_BINARY_DIR}/share/pirun/${name}/${file} COPYONLY)
    endforeach()
endfunction()

copy_to_share(${demo_source} demo)
copy_to_share(${PROJECT_SOURCE_DIR}/demo/dataset demo-dataset) # only the Python package reads datasets

install(DIRECTORY ${demo_source}/ DESTINATION ${CMAKE_INSTALL_DATADIR}/pirun/demo)
file(RELATIVE_PATH installed_demo ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/pirun/demo)
set_property(SOURCE demo/bundled.c APPEND PROPERTY COMPILE_DEFINITIONS PIRUN_INSTALLED_DEMO="${installed_demo}")
