# Writes OUTPUT, which defines a hash of the contents of the files in SOURCES.
foreach(source ${SOURCES})
  file(SHA256 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 hash "${hashes}")
string(SUBSTRING ${hash} 0 12 hash)
file(WRITE ${OUTPUT} "namespace hone { extern const char kCompilerSourceHash[] = \"${hash}\"; }\n")
