// Takes quick fingerprints of large blocks of memory, from a few places in each.

#include <Python.h>
#include <stdint.h>
#include <string.h>

enum { kPlaces = 16, kPlaceBytes = 64 };

static uint64_t Mix(uint64_t sum, const char* bytes, int64_t count) {
  uint64_t words[kPlaceBytes / sizeof(uint64_t)] = {0};
  memcpy(words, bytes, count);
  // The products of one place do not wait for each other.
  uint64_t place = 0;
  for (size_t i = 0; i < sizeof(words) / sizeof(words[0]); ++i) {
    const uint64_t word = (words[i] + i) * 0x9e3779b97f4a7c15;
    place += (word ^ word >> 29) * (0xbf58476d1ce4e5b9 + (2 * i));
  }
  return ((sum << 23 | sum >> 41) ^ place) * 0x9e3779b97f4a7c15;
}

// Reads all of a small block. Of a larger one it reads both ends, and places evenly between.
static uint64_t Fingerprint(const char* block, int64_t bytes) {
  if (bytes < kPlaceBytes) return bytes == 0 ? 0 : Mix(0, block, bytes);
  const int64_t needed = (bytes + kPlaceBytes - 1) / kPlaceBytes;
  const int64_t steps = (needed < kPlaces ? needed : kPlaces) - 1;
  const int64_t last = bytes - kPlaceBytes;
  const int64_t step = needed <= kPlaces ? kPlaceBytes : last / steps / kPlaceBytes * kPlaceBytes;
  for (int64_t i = 0; i < steps; ++i) __builtin_prefetch(block + (i * step));
  uint64_t sum = 0;
  for (int64_t i = 0; i < steps; ++i) sum = Mix(sum, block + (i * step), kPlaceBytes);
  return Mix(sum, block + last, kPlaceBytes);
}

static PyObject* Fingerprints(PyObject* Py_UNUSED(module), PyObject* arguments) {
  PyObject* addresses = NULL;
  PyObject* lengths = NULL;
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &addresses, &PyList_Type, &lengths)) {
    return NULL;
  }
  const Py_ssize_t count = PyList_Size(addresses);
  if (PyList_Size(lengths) != count) return PyErr_Format(PyExc_ValueError, "the lists differ");
  PyObject* result = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(uint64_t));
  for (Py_ssize_t i = 0; i < count && result != NULL; ++i) {
    const char* block = PyLong_AsVoidPtr(PyList_GetItem(addresses, i));
    const int64_t bytes = PyLong_AsLongLong(PyList_GetItem(lengths, i));
    if (PyErr_Occurred()) {
      Py_CLEAR(result);
    } else {
      const uint64_t sum = Fingerprint(block, bytes);
      memcpy(PyBytes_AsString(result) + (i * sizeof(sum)), &sum, sizeof(sum));
    }
  }
  return result;
}

static PyMethodDef functions[] = {{"fingerprints", Fingerprints, METH_VARARGS, NULL}, {NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "hone._sample", NULL, -1, functions};

// NOLINTNEXTLINE(readability-identifier-naming)
PyMODINIT_FUNC PyInit__sample(void) { return PyModule_Create(&definition); }
