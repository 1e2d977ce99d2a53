hone_library(hone_base SOURCES arena.cc check.cc interruption.cc
             DEPS absl::status absl::statusor absl::strings absl::str_format absl::time absl::hash
                  absl::flat_hash_map absl::flat_hash_set absl::inlined_vector absl::function_ref
                  absl::cleanup Threads::Threads)
