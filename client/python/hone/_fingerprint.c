// Takes a fingerprint of a block of memory, as fast as the memory can be read.

#include <Python.h>
#include <stdint.h>
#include <string.h>

enum { kLanes = 8 };

// For a fixed state or a fixed word, this maps the other one-to-one. So a change of any one word
// always shows.
static uint64_t Mix(uint64_t state, uint64_t word) {
  const uint64_t product = (state ^ word) * 0x9e3779b97f4a7c15;
  return product << 31 | product >> 33;
}

static uint64_t Fingerprint(const char* block, size_t bytes) {
  // The lanes do not wait for each other.
  uint64_t lanes[kLanes] = {0};
  uint64_t words[kLanes];
  for (; bytes >= sizeof(words); block += sizeof(words), bytes -= sizeof(words)) {
    memcpy(words, block, sizeof(words));
    for (int i = 0; i < kLanes; ++i) lanes[i] = Mix(lanes[i], words[i]);
  }
  uint64_t whole = 0;
  for (int i = 0; i < kLanes; ++i) whole = Mix(Mix(whole, lanes[i]), 1);
  for (size_t i = 0; i < bytes; ++i) whole = Mix(whole, (unsigned char)block[i]);
  return whole;
}

static PyObject* OfMemory(PyObject* Py_UNUSED(module), PyObject* arguments) {
  PyObject* address = NULL;
  Py_ssize_t length = 0;
  if (!PyArg_ParseTuple(arguments, "On", &address, &length)) return NULL;
  const char* block = PyLong_AsVoidPtr(address);
  return PyErr_Occurred() ? NULL : PyLong_FromUnsignedLongLong(Fingerprint(block, length));
}

static PyMethodDef functions[] = {{"of_memory", OfMemory, METH_VARARGS, NULL}, {NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "hone._fingerprint", NULL, -1, functions};

// NOLINTNEXTLINE(readability-identifier-naming)
PyMODINIT_FUNC PyInit__fingerprint(void) { return PyModule_Create(&definition); }
