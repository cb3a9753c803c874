//! The type slots that run for every item, written by hand.
//!
//! PyO3's wrappers cost several nanoseconds a call, and it has no `am_send`, by which `await`
//! gets a result without an exception. These do exactly what the drivers' methods do.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use pyo3::exceptions::PySystemError;
use pyo3::prelude::*;
use pyo3::{Borrowed, PyTypeInfo, ffi};

use super::{Driver, TaskDriver, ThreadDriver};
use crate::call::Sent;
use crate::object::Object;

pub fn install_slots(py: Python<'_>) {
    let (thread, task) = (
        ThreadDriver::type_object_raw(py),
        TaskDriver::type_object_raw(py),
    );
    // SAFETY: these are our own heap types, which have async tables, and no instance exists yet.
    unsafe {
        (*thread).tp_iternext = Some(next);
        let slots = &mut *(*task).tp_as_async;
        slots.am_anext = Some(anext);
        slots.am_await = Some(itself);
        slots.am_send = Some(send);
    }
}

/// Gives `None` with an exception set if `act` fails.
///
/// # Safety
/// Only a slot of a driver's type may call this, with its own `self`.
#[inline(always)]
unsafe fn with_driver<R>(
    object: *mut ffi::PyObject,
    act: impl FnOnce(&Driver, Python<'_>) -> PyResult<R>,
) -> Option<R> {
    // SAFETY: the interpreter calls a slot while attached, with a live instance of its type.
    let (py, driver) = unsafe {
        let py = Python::assume_attached();
        (
            py,
            Borrowed::from_ptr(py, object).cast_unchecked::<Driver>(),
        )
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        act(driver.get(), py).map_err(|error| error.restore(py))
    }));
    outcome
        .map_err(|_| PySystemError::new_err("npipeline's core panicked").restore(py))
        .ok()?
        .ok()
}

unsafe extern "C" fn next(driver: *mut ffi::PyObject) -> *mut ffi::PyObject {
    // SAFETY: this is a slot of `ThreadDriver`.
    let item = unsafe { with_driver(driver, ThreadDriver::next) };
    item.flatten().map_or(null_mut(), Object::into_ptr)
}

unsafe extern "C" fn itself(driver: *mut ffi::PyObject) -> *mut ffi::PyObject {
    // SAFETY: a slot's `self` is alive.
    unsafe { ffi::Py_INCREF(driver) };
    driver
}

unsafe extern "C" fn anext(driver: *mut ffi::PyObject) -> *mut ffi::PyObject {
    // SAFETY: this is a slot of `TaskDriver`.
    unsafe {
        with_driver(driver, |driver, _| TaskDriver::begin(driver))
            .map_or(null_mut(), |()| itself(driver))
    }
}

unsafe extern "C" fn send(
    driver: *mut ffi::PyObject,
    value: *mut ffi::PyObject,
    result: *mut *mut ffi::PyObject,
) -> ffi::PySendResult {
    // SAFETY: this is a slot of `TaskDriver`. `value` is only borrowed, so it is never dropped,
    // and `result` is the caller's place for a new reference.
    unsafe {
        let value = ManuallyDrop::new(Object::from_owned(value));
        let (outcome, object) = match with_driver(driver, |driver, py| {
            TaskDriver::step(driver, value.as_ref(), py)
        }) {
            Some(Sent::Returned(item)) => (ffi::PySendResult::PYGEN_RETURN, item.into_ptr()),
            Some(Sent::Yielded(yielded)) => (ffi::PySendResult::PYGEN_NEXT, yielded.into_ptr()),
            None => (ffi::PySendResult::PYGEN_ERROR, null_mut()),
        };
        *result = object;
        outcome
    }
}
