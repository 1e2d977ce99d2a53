hone_test(doctor_test SOURCES disturbances_test.cc DEPS hone_doctor)
