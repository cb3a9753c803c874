//! Python's operators and built-ins, any of which may run a user's special method.

use std::ffi::c_int;
use std::hint::black_box;
use std::mem::transmute;

use pyo3::ffi;

use super::{Pointer, Raised, call_slot, guarded, owned};
use crate::object::Object;

#[inline(always)]
fn binary(function: ffi::binaryfunc, first: &Object, second: &Object) -> Result<Object, Raised> {
    type Binary = unsafe extern "C-unwind" fn(Pointer, Pointer) -> Pointer;
    // SAFETY: each such function takes any two objects, and the signatures differ only in
    // allowing an unwind.
    unsafe {
        let function = black_box(transmute::<ffi::binaryfunc, Binary>(function));
        owned(guarded(|| function(first.as_ptr(), second.as_ptr())))
    }
}

#[inline(always)]
pub fn attribute(object: &Object, name: &Object) -> Result<Object, Raised> {
    binary(ffi::PyObject_GetAttr, object, name)
}

#[inline(always)]
pub fn subscript(object: &Object, key: &Object) -> Result<Object, Raised> {
    binary(ffi::PyObject_GetItem, object, key)
}

pub fn add(first: &Object, second: &Object) -> Result<Object, Raised> {
    binary(ffi::PyNumber_Add, first, second)
}

pub fn divide(first: &Object, second: &Object) -> Result<Object, Raised> {
    binary(ffi::PyNumber_TrueDivide, first, second)
}

/// Gives the plain `int` that an object stands for, if it stands for one.
pub fn index(object: &Object) -> Option<Object> {
    // SAFETY: both functions take any object. An array has the slot, and raises a `TypeError`.
    unsafe {
        if ffi::PyIndex_Check(object.as_ptr()) == 0 {
            return None;
        }
        let int = call_slot(black_box(ffi::PyNumber_Index), object);
        if int.is_none() {
            ffi::PyErr_Clear();
        }
        int
    }
}

#[inline(always)]
pub fn hash(object: &Object) -> Result<isize, Raised> {
    type Hash = unsafe extern "C-unwind" fn(Pointer) -> ffi::Py_hash_t;
    // SAFETY: the object is alive, and the signatures differ only in allowing an unwind.
    match unsafe {
        let hash = black_box(transmute::<ffi::hashfunc, Hash>(ffi::PyObject_Hash));
        guarded(|| hash(object.as_ptr()))
    } {
        -1 => Err(Raised),
        hash => Ok(hash),
    }
}

/// `operator` is one such as `Py_EQ`.
#[inline(always)]
pub fn compare(first: &Object, second: &Object, operator: c_int) -> Result<bool, Raised> {
    type Plain = unsafe extern "C" fn(Pointer, Pointer, c_int) -> c_int;
    type Compare = unsafe extern "C-unwind" fn(Pointer, Pointer, c_int) -> c_int;
    // SAFETY: the objects are alive, and the signatures differ only in allowing an unwind.
    match unsafe {
        let compare = black_box(transmute::<Plain, Compare>(ffi::PyObject_RichCompareBool));
        guarded(|| compare(first.as_ptr(), second.as_ptr(), operator))
    } {
        -1 => Err(Raised),
        truth => Ok(truth == 1),
    }
}
