hone_add_subdirectories()
