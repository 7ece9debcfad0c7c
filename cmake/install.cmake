include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/pirun)

add_custom_target(products) # what `make build` builds and `cmake --install` installs
add_dependencies(products pirun_shared pirun_static)
if(TARGET pirun)
    add_dependencies(products pirun pirun_python)
    install(TARGETS pirun)
    install(FILES packaging/pirun@.service DESTINATION lib/systemd/system)
endif()
install(FILES include/pirun.h TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set_target_properties(pirun_shared PROPERTIES EXPORT_NAME pirun)
set_target_properties(pirun_static PROPERTIES EXPORT_NAME static)
install(TARGETS pirun_shared pirun_static EXPORT pirun-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT pirun-targets NAMESPACE pirun:: DESTINATION ${package_folder})
write_basic_package_version_file(pirun-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/pirun-config.cmake ${PROJECT_BINARY_DIR}/pirun-config-version.cmake DESTINATION ${package_folder})

# Paths are relative to the .pc file, since `cmake --install --prefix` may choose the prefix after it is written.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN LIBRARY_NEEDS_LDFLAGS " " private_flags)
list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE dl_flag)
configure_file(cmake/pirun.pc.in pirun.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/pirun.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# What the Python package holds, laid out as a build folder is. `cmake --install` leaves it out unless it is named.
if(TARGET pirun)
    set(in_wheel COMPONENT wheel EXCLUDE_FROM_ALL)
    install(TARGETS pirun pirun_python DESTINATION pirun/native ${in_wheel})
    install(DIRECTORY ${PROJECT_BINARY_DIR}/share/pirun DESTINATION pirun/native/share ${in_wheel})
    if(SKBUILD) # pip puts this folder's content at the root of the environment
        install(FILES packaging/pirun@.service DESTINATION ${SKBUILD_DATA_DIR}/lib/systemd/system ${in_wheel})
    endif()
endif()

# What scripts/make-archive starts from. It keeps bin/ for its launchers.
if(TARGET pirun)
    set(in_archive COMPONENT archive EXCLUDE_FROM_ALL)
    install(TARGETS pirun DESTINATION libexec ${in_archive})
    install(TARGETS pirun_shared LIBRARY DESTINATION lib ${in_archive})
    install(FILES include/pirun.h DESTINATION include ${in_archive})
    install(FILES packaging/pirun@.service DESTINATION lib/systemd/system ${in_archive})
    install(DIRECTORY demo/checkpoint/ DESTINATION libexec/share/pirun/demo ${in_archive})
endif()
