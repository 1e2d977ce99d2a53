hone_library(hone_user_kernels
             SOURCES c_kernel.cc compile_user.cc confinement.cc cuda_kernel.cc host_compiler.cc
                     line_table.cc workspace.cc
             DEPS hone_cuda hone_link hone_messages hone_schedule hone_syscall_filter)
