//! Python's `await` and `async for`, a step at a time.

use std::hint::black_box;
use std::mem::transmute;
use std::ptr::null_mut;

use pyo3::exceptions::{PyStopIteration, PyTypeError};
use pyo3::prelude::*;
use pyo3::{ffi, intern};

use super::{Pointer, Raised, call_method, call_slot, guarded, next, owned};
use crate::object::Object;

type Send = unsafe extern "C-unwind" fn(Pointer, Pointer, *mut Pointer) -> ffi::PySendResult;

#[inline(always)]
fn async_slots(object: &Object) -> Option<&ffi::PyAsyncMethods> {
    // SAFETY: the type outlives its instance, and the table is null or valid.
    unsafe { (*object.class()).tp_as_async.as_ref() }
}

#[inline(always)]
pub fn is_async_iterable(object: &Object) -> bool {
    async_slots(object).is_some_and(|slots| slots.am_aiter.is_some())
}

#[inline(always)]
pub fn is_async_iterator(object: &Object) -> bool {
    async_slots(object).is_some_and(|slots| slots.am_anext.is_some())
}

/// Calls `__anext__`, and gives what to [`send`] to.
#[inline(always)]
pub fn anext(iterator: &Object) -> Result<Object, Raised> {
    let Some(slot) = async_slots(iterator).and_then(|slots| slots.am_anext) else {
        return Err(refuse(iterator, "is not an async iterator"));
    };
    // SAFETY: the slot is read from the object's type.
    start_awaiting(unsafe { call_slot(slot, iterator) }.ok_or(Raised)?)
}

/// Does what `await` does first, and gives what to [`send`] to.
#[inline(always)]
pub fn start_awaiting(awaitable: Object) -> Result<Object, Raised> {
    if awaitable.is_coroutine() {
        return Ok(awaitable);
    }
    match async_slots(&awaitable).and_then(|slots| slots.am_await) {
        // SAFETY: the slot is read from the object's type.
        Some(slot) => unsafe { call_slot(slot, &awaitable) }.ok_or(Raised),
        // A `types.coroutine` generator.
        None if awaitable.class() == &raw mut ffi::PyGen_Type => Ok(awaitable),
        None => Err(refuse(&awaitable, "cannot be awaited")),
    }
}

#[cold]
fn refuse(object: &Object, complaint: &str) -> Raised {
    PyTypeError::new_err(format!("{} {complaint}", object.bind().get_type())).restore(object.py());
    Raised
}

pub enum Sent {
    Returned(Object),
    /// The coroutine is suspended, and this is for the event loop.
    Yielded(Object),
}

/// Runs a coroutine until it returns or really suspends.
#[inline(always)]
pub fn send(coroutine: &Object, value: Option<&Object>) -> Result<Sent, Raised> {
    let own = async_slots(coroutine).and_then(|slots| slots.am_send);
    // SAFETY: the type outlives its instance.
    if own.is_none() && value.is_none() && unsafe { (*coroutine.class()).tp_iternext.is_some() } {
        return next(coroutine).map_or_else(
            || returned(coroutine.py()),
            |yielded| Ok(Sent::Yielded(yielded)),
        );
    }
    let slot = own.unwrap_or_else(|| black_box(ffi::PyIter_Send));
    let mut result = null_mut();
    // SAFETY: the signatures differ only in allowing an unwind. The objects are alive, and
    // `result` is an owned reference unless there is an error.
    unsafe {
        let slot = transmute::<ffi::sendfunc, Send>(slot);
        let value = value.map_or(ffi::Py_None(), Object::as_ptr);
        match guarded(|| slot(coroutine.as_ptr(), value, &raw mut result)) {
            ffi::PySendResult::PYGEN_RETURN => owned(result).map(Sent::Returned),
            ffi::PySendResult::PYGEN_NEXT => owned(result).map(Sent::Yielded),
            ffi::PySendResult::PYGEN_ERROR => Err(Raised),
        }
    }
}

/// Takes the value of the `StopIteration` that ended an awaitable. An async generator gives every
/// item this way, and `PyIter_Send` spends more on recognising it than on the rest of the step.
#[inline(always)]
#[allow(
    deprecated,
    reason = "its replacement is new in 3.12, and makes an instance"
)]
fn returned(py: Python<'_>) -> Result<Sent, Raised> {
    // SAFETY: the thread is attached. The fetched parts are owned references or null, and an
    // instance is read as a `StopIteration` only after its type is checked.
    unsafe {
        let raised = ffi::PyErr_Occurred();
        if raised != ffi::PyExc_StopIteration
            && !raised.is_null()
            && ffi::PyErr_ExceptionMatches(ffi::PyExc_StopIteration) == 0
        {
            return Err(Raised);
        }
        let [mut class, mut value, mut traceback] = [null_mut(); 3];
        ffi::PyErr_Fetch(&raw mut class, &raw mut value, &raw mut traceback);
        let [_class, value, _traceback] =
            [class, value, traceback].map(|part| Object::from_owned(part));
        // Before 3.12 the value is bare, unless it could be mistaken for the exception.
        let value = match value {
            Some(stop)
                if ffi::PyExceptionInstance_Check(stop.as_ptr()) != 0
                    && ffi::PyObject_TypeCheck(stop.as_ptr(), ffi::PyExc_StopIteration.cast())
                        != 0 =>
            {
                let value = (*stop.as_ptr().cast::<ffi::PyStopIterationObject>()).value;
                Bound::from_borrowed_ptr_or_opt(py, value).map(Object::from)
            }
            bare => bare,
        };
        Ok(Sent::Returned(
            value.unwrap_or_else(|| py.None().into_bound(py).into()),
        ))
    }
}

/// Raises `error` inside a suspended coroutine.
pub fn throw(coroutine: &Object, error: Object) -> PyResult<Sent> {
    let py = coroutine.py();
    if !coroutine.bind().hasattr(intern!(py, "throw"))? {
        return Err(error.into_error(py));
    }
    match call_method(&coroutine.bind(), intern!(py, "throw"), (error,)) {
        Ok(yielded) => Ok(Sent::Yielded(yielded)),
        Err(stop) if stop.is_instance_of::<PyStopIteration>(py) => Ok(Sent::Returned(
            stop.value(py).getattr(intern!(py, "value"))?.into(),
        )),
        Err(error) => Err(error),
    }
}
