//! Help for writing a type slot by hand, for the few that run for every item.
//!
//! PyO3's wrappers cost several nanoseconds a call, and it has no `am_send`, by which `await`
//! gets a result without an exception.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use pyo3::exceptions::{PyGeneratorExit, PyRuntimeError, PyStopIteration, PySystemError};
use pyo3::prelude::*;
use pyo3::{Borrowed, PyTypeInfo, ffi};

use crate::call::{self, Sent};
use crate::object::Object;

/// Gives `None` with an exception set if `act` fails.
///
/// # Safety
/// Only a slot of `T`, or of a subclass, may call this, with its own `self`.
#[inline(always)]
pub unsafe fn with_self<T, R>(
    object: *mut ffi::PyObject,
    act: impl FnOnce(&Bound<'_, T>) -> PyResult<R>,
) -> Option<R> {
    // SAFETY: the interpreter calls a slot while attached, with a live instance of its type.
    let slf =
        unsafe { Borrowed::from_ptr(Python::assume_attached(), object).cast_unchecked::<T>() };
    let act = || act(&slf).map_err(|error| error.restore(slf.py())).ok();
    catch_unwind(AssertUnwindSafe(act)).unwrap_or_else(|_| {
        PySystemError::new_err("npipeline's core panicked").restore(slf.py());
        None
    })
}

unsafe extern "C" fn itself(object: *mut ffi::PyObject) -> *mut ffi::PyObject {
    // SAFETY: a slot's `self` is alive.
    unsafe { ffi::Py_INCREF(object) };
    object
}

/// A class that is its own awaitable.
pub trait Awaitable: PyTypeInfo {
    fn step(slf: &Bound<'_, Self>, value: Option<&Object>) -> PyResult<Sent>;

    fn raise(slf: &Bound<'_, Self>, error: Object) -> PyResult<Sent>;

    /// Call it once, before there is an instance. The class must define `__await__`.
    fn install_await(py: Python<'_>) {
        // SAFETY: a heap type has an async table, and nothing uses this one yet.
        let slots = unsafe { &mut *(*Self::type_object_raw(py)).tp_as_async };
        slots.am_await = Some(itself);
        slots.am_send = Some(send::<Self>);
    }
}

/// Gives an [`Awaitable`] the methods of a coroutine, and its own.
macro_rules! coroutine_methods {
    ($class:ident { $($own:tt)* }) => {
        #[pymethods]
        impl $class {
            fn __await__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
                slf
            }

            fn __iter__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
                slf
            }

            fn __next__(slf: &Bound<'_, Self>) -> PyResult<Option<Object>> {
                $crate::slots::as_next(Self::step(slf, None)?)
            }

            #[pyo3(signature = (value, /))]
            fn send(slf: &Bound<'_, Self>, value: Object) -> PyResult<Object> {
                $crate::slots::as_send(Self::step(slf, Some(&value))?)
            }

            #[pyo3(signature = (error, value=None, _traceback=None, /))]
            fn throw(
                slf: &Bound<'_, Self>,
                error: Object,
                value: Option<Object>,
                _traceback: Option<Object>,
            ) -> PyResult<Object> {
                $crate::slots::as_send(Self::raise(slf, value.unwrap_or(error))?)
            }

            fn close(slf: &Bound<'_, Self>) -> PyResult<()> {
                $crate::slots::close(slf)
            }

            $($own)*
        }
    };
}
pub(crate) use coroutine_methods;

#[cold]
pub fn already_awaited() -> PyErr {
    PyRuntimeError::new_err("cannot reuse already awaited coroutine")
}

pub fn close<T: Awaitable>(slf: &Bound<'_, T>) -> PyResult<()> {
    match T::raise(
        slf,
        Object::from_error(slf.py(), PyGeneratorExit::new_err(())),
    ) {
        Err(error) if !error.is_instance_of::<PyGeneratorExit>(slf.py()) => Err(error),
        _ => Ok(()),
    }
}

unsafe extern "C" fn send<T: Awaitable>(
    object: *mut ffi::PyObject,
    value: *mut ffi::PyObject,
    result: *mut *mut ffi::PyObject,
) -> ffi::PySendResult {
    // SAFETY: this is a slot of `T`. `value` is only borrowed, so it is never dropped, and
    // `result` is the caller's place for a new reference.
    unsafe {
        let value = ManuallyDrop::new(Object::from_owned(value));
        let (outcome, object) = match with_self(object, |slf| T::step(slf, value.as_ref())) {
            Some(Sent::Returned(item)) => (ffi::PySendResult::PYGEN_RETURN, item.into_ptr()),
            Some(Sent::Yielded(yielded)) => (ffi::PySendResult::PYGEN_NEXT, yielded.into_ptr()),
            None => (ffi::PySendResult::PYGEN_ERROR, null_mut()),
        };
        *result = object;
        outcome
    }
}

/// What `__next__` gives for a step of an awaitable. `None` is a return of Python's `None`.
#[inline]
pub fn as_next(sent: Sent) -> PyResult<Option<Object>> {
    match sent {
        Sent::Returned(value) if value.bind().is_none() => Ok(None),
        sent => as_send(sent).map(Some),
    }
}

/// What the method `send` gives for a step of an awaitable.
#[inline]
pub fn as_send(sent: Sent) -> PyResult<Object> {
    match sent {
        Sent::Yielded(yielded) => Ok(yielded),
        // Made at once, because a tuple or an exception given lazily is not taken as the value.
        Sent::Returned(value) => {
            let py = value.py();
            let class = py.get_type::<PyStopIteration>().into();
            Err(call::call(&class, std::slice::from_ref(&value))?.into_error(py))
        }
    }
}
