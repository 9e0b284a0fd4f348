/* llguidance is written in Rust, and its makers publish it built only as a Python extension. That
 * file exports the whole C API, so using it spares every build a Rust toolchain and a network full
 * of crates. Its makers do not promise that this works, which is why tools/shell/releases.txt pins
 * the file by hash. It is loaded at run time so that a library built from source can take its
 * place, and so that everything but constrained output works without it. */
#include "coordinator/text/grammar/llguidance.h"

#include <dlfcn.h>
#include <stdlib.h>

/* The extension binds these names of Python's as it loads, though its C API never uses them. The
 * program exports each as another name for this function; see python_names.lds. */
__attribute__((used)) static void python_is_absent(void) {
    abort();
}

__asm__(
    ".irp name, "
    "PyBaseObject_Type PyBool_Type PyByteArray_AsString PyByteArray_Size PyByteArray_Type "
    "PyBytes_AsString PyBytes_FromStringAndSize PyBytes_Size PyBytes_Type PyCMethod_New "
    "PyDict_New PyDict_Next PyDict_Size PyDict_Type PyErr_Fetch PyErr_GivenExceptionMatches "
    "PyErr_NewExceptionWithDoc PyErr_NormalizeException PyErr_Occurred PyErr_PrintEx "
    "PyErr_Restore PyErr_SetObject PyErr_SetString PyErr_WriteUnraisable PyEval_RestoreThread "
    "PyEval_SaveThread PyExc_AttributeError PyExc_BaseException PyExc_OverflowError "
    "PyExc_RuntimeError PyExc_SystemError PyExc_TypeError PyExc_ValueError PyException_SetCause "
    "PyException_SetTraceback PyFloat_AsDouble PyFloat_Type PyGILState_Ensure PyGILState_Release "
    "PyImport_Import PyIter_Next PyList_Append PyList_GetItem PyList_New PyList_SetItem "
    "PyList_Size PyList_Type PyLong_AsLong PyLong_AsUnsignedLongLong PyLong_FromLong "
    "PyLong_FromSsize_t PyLong_FromUnsignedLongLong PyLong_Type PyModuleDef_Init "
    "PyModule_GetNameObject PyModule_Type PyNumber_Index PyObject_Call PyObject_CallObject "
    "PyObject_DelItem PyObject_GC_Track PyObject_GC_UnTrack PyObject_GenericSetDict "
    "PyObject_GetAttr PyObject_GetItem PyObject_GetIter PyObject_Repr PyObject_SetAttr "
    "PyObject_SetAttrString PyObject_SetItem PyObject_Size PyObject_Str PySequence_Check "
    "PyTraceBack_Print PyTuple_GetItem PyTuple_New PyTuple_SetItem PyTuple_Size PyTuple_Type "
    "PyType_FromSpec PyType_GetFlags PyType_GetSlot PyType_IsSubtype PyType_Type "
    "PyUnicode_AsEncodedString PyUnicode_AsUTF8String PyUnicode_FromStringAndSize "
    "PyUnicode_InternInPlace PyUnicode_Type Py_DecRef Py_GetVersion Py_IncRef Py_IsInitialized "
    "_Py_FalseStruct _Py_NoneStruct _Py_TrueStruct"
    "\n.globl \\name\n.set \\name, python_is_absent\n.endr");

static struct status find_function(void *handle, const char *name, void *function) {
    void *address = dlsym(handle, name);
    if (address == NULL)
        return status_error(STATUS_IO, "%s; Lockstep needs llguidance 1.9", dlerror());
    *(void **)function = address;
    return status_ok();
}

#define FIND(name) TRY(find_function(handle, "llg_" #name, (void *)&library->name))

struct status llguidance_load(struct llguidance *library) {
    const char *path = getenv("LOCKSTEP_LLGUIDANCE");
    void *handle = dlopen(path != NULL && *path != '\0' ? path : "libllguidance.so", RTLD_NOW);
    if (handle == NULL)
        return status_error(STATUS_IO, "this server cannot load llguidance: %s", dlerror());
    FIND(new_tokenizer_v2);
    FIND(free_tokenizer);
    FIND(constraint_init_set_defaults);
    FIND(validate_grammar);
    FIND(new_matcher);
    FIND(clone_matcher);
    FIND(matcher_get_error);
    FIND(matcher_is_accepting);
    FIND(matcher_validate_tokens);
    FIND(matcher_consume_token);
    FIND(matcher_compute_mask_into);
    return status_ok();
}
