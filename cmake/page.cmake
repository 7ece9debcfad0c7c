# The web page is one file, put together from apps/page/. The program holds a copy for `serve` and `view`, and the Python
# package takes another for `eval --report`.
set(page_source ${PROJECT_SOURCE_DIR}/apps/page)
set(page_file ${PROJECT_BINARY_DIR}/share/pirun/page.html)

# Each script uses only those before it.
set(page_scripts elements chart policy chunks step backend live recording report main)
list(TRANSFORM page_scripts REPLACE ".+" "${page_source}/\\0.js")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_scripts} ${page_source}/page.css)

file(READ ${page_source}/page.css PAGE_STYLE)
set(PAGE_SCRIPT "")
foreach(script ${page_scripts})
    file(READ ${script} content)
    string(APPEND PAGE_SCRIPT "${content}\n")
endforeach()
configure_file(${page_source}/page.html ${page_file} @ONLY)

pirun_embed(pirun_apps ${page_file})
