find_package(GTest REQUIRED)

hone_add_subdirectories()
