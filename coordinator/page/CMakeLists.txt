find_package(OpenSSL REQUIRED GLOBAL)
find_file(HONE_DYGRAPHS_SCRIPT dygraph.min.js PATHS /usr/share/javascript/dygraphs REQUIRED
          DOC "The chart library, from the package libjs-dygraphs")
find_file(HONE_DYGRAPHS_LICENCE NAMES copyright LICENSE.txt PATHS /usr/share/doc/libjs-dygraphs
          NO_DEFAULT_PATH REQUIRED DOC "Its licence, which every page carries")

# Adds to `texts` a constant for page.cc that holds the files, one after another.
function(hone_embed constant)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  foreach(file ${ARGN})
    file(READ ${file} part)
    string(APPEND text "${part}")
  endforeach()
  string(REGEX REPLACE "//# sourceMappingURL=[^\n]*" "" text "${text}")
  set(texts "${texts}constexpr char ${constant}[] = R\"hone(${text})hone\";\n" PARENT_SCOPE)
endfunction()

hone_embed(kMarkup page.html)
hone_embed(kStyle page.css)
hone_embed(kScript dom.js format.js trials.js chart.js plots.js knobs.js job_view.js
           cluster_view.js bests_view.js main.js)
hone_embed(kChartScript ${HONE_DYGRAPHS_SCRIPT})
hone_embed(kChartLicence ${HONE_DYGRAPHS_LICENCE})
file(CONFIGURE OUTPUT page_texts.inc CONTENT "@texts@" @ONLY)

hone_library(hone_page SOURCES page.cc DEPS hone_base OpenSSL::Crypto)
target_include_directories(hone_page PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
