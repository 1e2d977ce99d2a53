// Checks tensors against what a built library expects, and calls it without the GIL. Tensors are
// read in place, through the buffer protocol or DLPack.

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// A capsule called "dltensor" points to one of these.
typedef struct {
  char* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  uint8_t kind;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;  // In elements; null if dense.
  uint64_t byte_offset;
} DlTensor;

// A capsule called "dltensor_versioned", from DLPack 1.0, points to one of these.
typedef struct {
  uint32_t major_version;
  uint32_t minor_version;
  void* context;
  void* deleter;
  uint64_t flags;
  DlTensor tensor;
} DlVersionedTensor;

// These are DLPack's flags, kinds and devices.
enum { kReadOnlyFlag = 1, kCopiedFlag = 2 };
enum { kInt = 0, kUnsigned = 1, kFloat = 2, kBool = 6, kUnknown = 255 };
enum { kHost = 1, kCuda = 2, kPinnedHost = 3, kManaged = 13 };
enum { kNoGpu = -1, kGpuAlignment = 16 };

// Describes what one argument must be. In memory, the next Layout follows this one's extents.
typedef struct {
  int64_t kind;
  int64_t other_kind;  // Holds the same bits.
  int64_t bytes;       // Of an element.
  int64_t is_output;
  int64_t rank;
  int64_t extents[];
} Layout;

// Keeps one argument's memory in place.
typedef struct {
  Py_buffer buffer;
  PyObject* exported;
  uint8_t* copy;  // Stands in for a bool input that has bytes other than 0 and 1.
  const char* end;
  bool is_read_only;
  bool is_output;
} Hold;

typedef struct {
  Py_ssize_t count;
  Hold* holds;
  void** pointers;
} Arguments;

static PyObject* mismatch;

static uint8_t KindOfFormat(const char* format) {
  if (format == NULL) return kUnsigned;
  format += strspn(format, "@=<");
  if (format[0] == '\0' || format[1] != '\0') return kUnknown;
  if (strchr("efd", format[0]) != NULL) return kFloat;
  if (strchr("bhilq", format[0]) != NULL) return kInt;
  if (strchr("BHILQ", format[0]) != NULL) return kUnsigned;
  return format[0] == '?' ? kBool : kUnknown;
}

// Views a buffer as a tensor. Unlike DLPack's, its strides are in bytes.
static DlTensor OfBuffer(const Py_buffer* buffer) {
  return (DlTensor){.data = buffer->buf,
                    .device_type = kHost,
                    .rank = buffer->ndim,
                    .kind = KindOfFormat(buffer->format),
                    .bits = (uint8_t)(8 * buffer->itemsize),
                    .lanes = 1,
                    .shape = buffer->shape,
                    .strides = buffer->strides};
}

// The capsule is not marked as consumed, so it releases the tensor when it goes.
static bool ViewCapsule(Hold* hold, DlTensor* tensor) {
  if (PyCapsule_IsValid(hold->exported, "dltensor")) {
    *tensor = *(const DlTensor*)PyCapsule_GetPointer(hold->exported, "dltensor");
    return true;
  }
  const DlVersionedTensor* found = PyCapsule_GetPointer(hold->exported, "dltensor_versioned");
  if (found == NULL) return false;
  if (found->major_version != 1) {
    return PyErr_Format(PyExc_BufferError, "hone reads DLPack 1, not %u", found->major_version);
  }
  // What was written to a copy would never reach the caller's tensor.
  hold->is_read_only = (found->flags & (kReadOnlyFlag | kCopiedFlag)) != 0;
  *tensor = found->tensor;
  return true;
}

static bool View(PyObject* object, PyObject* export, PyObject* stream, Hold* hold,
                 DlTensor* tensor) {
  if (!PyObject_CheckBuffer(object) ||
      PyObject_GetBuffer(object, &hold->buffer, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    PyObject* is_output = hold->is_output ? Py_True : Py_False;
    hold->exported = PyObject_CallFunctionObjArgs(export, object, stream, is_output, NULL);
    if (hold->exported == NULL) return false;
    if (PyCapsule_CheckExact(hold->exported)) return ViewCapsule(hold, tensor);
    if (PyObject_GetBuffer(hold->exported, &hold->buffer, PyBUF_RECORDS_RO) != 0) return false;
  }
  hold->is_read_only = hold->buffer.readonly;
  *tensor = OfBuffer(&hold->buffer);
  return true;
}

static bool IsOn(const DlTensor* tensor, long gpu) {
  if (gpu == kNoGpu) return tensor->device_type == kHost || tensor->device_type == kPinnedHost;
  return tensor->device_type == kManaged ||
         (tensor->device_type == kCuda && tensor->device_id == gpu);
}

// Returns a word for what is wrong with the tensor. If nothing is, it sets `hold->end` and returns
// null.
static const char* Check(const DlTensor* tensor, const Layout* layout, long gpu, Hold* hold) {
  if (!IsOn(tensor, gpu)) return "device";
  if (tensor->kind != layout->kind && tensor->kind != layout->other_kind) return "type";
  if (tensor->bits != 8 * layout->bytes || tensor->lanes != 1) return "type";
  if (tensor->rank != layout->rank) return "shape";
  for (int axis = 0; axis < tensor->rank; ++axis) {
    if (tensor->shape[axis] != layout->extents[axis]) return "shape";
  }
  bool is_empty = false;
  for (int axis = 0; axis < tensor->rank; ++axis) is_empty |= tensor->shape[axis] == 0;
  const int64_t unit = hold->buffer.obj != NULL ? layout->bytes : 1;
  int64_t elements = 1;
  for (int axis = tensor->rank - 1; axis >= 0; --axis) {
    const bool steps = tensor->strides != NULL && tensor->shape[axis] > 1 && !is_empty;
    if (steps && tensor->strides[axis] != elements * unit) return "strides";
    elements *= tensor->shape[axis];
  }
  const char* start = tensor->data + tensor->byte_offset;
  if ((uintptr_t)start % (gpu == kNoGpu ? layout->bytes : kGpuAlignment) != 0) return "alignment";
  if (hold->is_output && hold->is_read_only) return "read-only";
  hold->end = start + elements * layout->bytes;
  return NULL;
}

// Only an overlap with an output matters. Outputs come last, so each is compared with all before
// it.
static bool OverlapsAnEarlier(const Arguments* arguments, Py_ssize_t last) {
  if (!arguments->holds[last].is_output || arguments->holds[last].end == arguments->pointers[last])
    return false;
  for (Py_ssize_t i = 0; i < last; ++i) {
    if (arguments->holds[i].end != arguments->pointers[i] &&
        (const char*)arguments->pointers[i] < arguments->holds[last].end &&
        (const char*)arguments->pointers[last] < arguments->holds[i].end) {
      return true;
    }
  }
  return false;
}

// NumPy and PyTorch take every byte but 0 as true, and a kernel takes only 1. Other bytes are rare,
// as they come only from viewing memory as bool, so only then is the input copied.
static bool NormalizeBools(Hold* hold, const uint8_t* bytes) {
  const size_t size = hold->end - (const char*)bytes;
  uint8_t all_bits = 0;
  for (size_t i = 0; i < size; ++i) all_bits |= bytes[i];
  if (all_bits <= 1) return true;
  hold->copy = PyMem_Malloc(size);
  if (hold->copy == NULL) return PyErr_NoMemory() != NULL;
  for (size_t i = 0; i < size; ++i) hold->copy[i] = bytes[i] != 0;
  return true;
}

// `given` is the layouts, the tensors, `export` and the stream. Call Release afterwards, even if
// this fails.
static bool Acquire(PyObject* const* given, long gpu, Arguments* arguments) {
  const Layout* layout = (const Layout*)PyBytes_AsString(given[0]);
  const Py_ssize_t count = PyTuple_Size(given[1]);
  if (PyErr_Occurred()) return false;
  arguments->holds = PyMem_Calloc(count, sizeof(Hold) + sizeof(void*));
  if (arguments->holds == NULL) return PyErr_NoMemory() != NULL;
  arguments->pointers = (void**)(arguments->holds + count);
  arguments->count = count;
  for (Py_ssize_t i = 0; i < count; ++i) {
    DlTensor tensor;
    Hold* hold = &arguments->holds[i];
    hold->is_output = layout->is_output;
    if (!View(PyTuple_GetItem(given[1], i), given[2], given[3], hold, &tensor)) return false;
    arguments->pointers[i] = tensor.data + tensor.byte_offset;
    const char* cause = Check(&tensor, layout, gpu, hold);
    if (cause == NULL && OverlapsAnEarlier(arguments, i)) cause = "overlap";
    if (cause != NULL) {
      PyObject* details = Py_BuildValue("(ns)", i, cause);
      if (details != NULL) PyErr_SetObject(mismatch, details);
      Py_XDECREF(details);
      return false;
    }
    const bool is_bool_input = layout->kind == kBool && !hold->is_output && gpu == kNoGpu;
    if (is_bool_input && !NormalizeBools(hold, arguments->pointers[i])) return false;
    layout = (const Layout*)(layout->extents + layout->rank);
  }
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (arguments->holds[i].copy != NULL) arguments->pointers[i] = arguments->holds[i].copy;
  }
  return true;
}

static void Release(const Arguments* arguments) {
  for (Py_ssize_t i = 0; i < arguments->count; ++i) {
    PyBuffer_Release(&arguments->holds[i].buffer);
    Py_XDECREF(arguments->holds[i].exported);
    PyMem_Free(arguments->holds[i].copy);
  }
  PyMem_Free(arguments->holds);
}

static PyObject* Create(PyObject* Py_UNUSED(module), PyObject* const* given, Py_ssize_t count) {
  if (count != 5) return PyErr_Format(PyExc_TypeError, "create takes 5 arguments");
  void* (*create)(void* const*) = PyLong_AsVoidPtr(given[0]);
  Arguments constants = {0};
  PyObject* result = NULL;
  if (Acquire(given + 1, kNoGpu, &constants)) {
    PyThreadState* thread = PyEval_SaveThread();
    void* handle = create(constants.pointers);
    PyEval_RestoreThread(thread);
    result = PyLong_FromVoidPtr(handle);
  }
  Release(&constants);
  return result;
}

// A library's `run_with` takes sizes only if it has some, and a stream only on a GPU.
static int Call(void* run, void* handle, const void* sizes, void* const* tensors, long gpu,
                void* stream) {
  if (sizes == NULL) {
    return gpu == kNoGpu ? ((int (*)(void*, void* const*))run)(handle, tensors)
                         : ((int (*)(void*, void* const*, void*))run)(handle, tensors, stream);
  }
  return gpu == kNoGpu ? ((int (*)(void*, const void*, void* const*))run)(handle, sizes, tensors)
                       : ((int (*)(void*, const void*, void* const*, void*))run)(handle, sizes,
                                                                                 tensors, stream);
}

static PyObject* Run(PyObject* Py_UNUSED(module), PyObject* const* given, Py_ssize_t count) {
  if (count != 8) return PyErr_Format(PyExc_TypeError, "run takes 8 arguments");
  const char* sizes = given[7] == Py_None ? NULL : PyBytes_AsString(given[7]);
  void* run = PyLong_AsVoidPtr(given[0]);
  void* handle = PyLong_AsVoidPtr(given[1]);
  const long gpu = PyLong_AsLong(given[2]);
  void* stream = gpu == kNoGpu ? NULL : PyLong_AsVoidPtr(given[6]);
  Arguments arguments = {0};
  PyObject* result = NULL;
  if (Acquire(given + 3, gpu, &arguments)) {
    PyThreadState* thread = PyEval_SaveThread();
    const int status = Call(run, handle, sizes, arguments.pointers, gpu, stream);
    PyEval_RestoreThread(thread);
    result = PyLong_FromLong(status);
  }
  Release(&arguments);
  return result;
}

static PyObject* Address(PyObject* Py_UNUSED(module), PyObject* object) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(object, &buffer, PyBUF_SIMPLE) != 0) return NULL;
  PyObject* address = PyLong_FromVoidPtr(buffer.buf);
  PyBuffer_Release(&buffer);
  return address;
}

static PyObject* IsVersioned(PyObject* Py_UNUSED(module), PyObject* capsule) {
  return PyBool_FromLong(PyCapsule_IsValid(capsule, "dltensor_versioned"));
}

static PyMethodDef functions[] = {
    {"create", (PyCFunction)(void (*)(void))Create, METH_FASTCALL, NULL},
    {"run", (PyCFunction)(void (*)(void))Run, METH_FASTCALL, NULL},
    {"address", Address, METH_O, NULL},
    {"is_versioned", IsVersioned, METH_O, NULL},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "hone._call", NULL, -1, functions};

// NOLINTNEXTLINE(readability-identifier-naming)
PyMODINIT_FUNC PyInit__call(void) {
  PyObject* module = PyModule_Create(&definition);
  if (module == NULL) return NULL;
  mismatch = PyErr_NewException("hone._call.MismatchError", NULL, NULL);
  if (PyModule_AddObjectRef(module, "MismatchError", mismatch) != 0) Py_CLEAR(module);
  return module;
}
