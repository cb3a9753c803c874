//! An owned Python reference for the hot path.

use std::ptr::NonNull;

use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::{Borrowed, ffi};

use crate::channel::ChannelCall;

pub type Traversal = Result<(), PyTraverseError>;

/// Like `Py<PyAny>`, but cloned and dropped without asking whether the thread is attached, which
/// costs a thread-local lookup each time. So an `Object` must never enter `Python::detach`, nor
/// be owned by anything but a Python object or an attached thread's stack.
#[repr(transparent)]
pub struct Object(NonNull<ffi::PyObject>);

// SAFETY: by the rule above, whichever thread uses it is attached.
unsafe impl Send for Object {}
// SAFETY: as for `Send`.
unsafe impl Sync for Object {}

impl Object {
    /// Takes over the result of a C API call; `None` stands for null.
    ///
    /// # Safety
    /// `pointer` is null or an owned reference.
    #[inline(always)]
    pub unsafe fn from_owned(pointer: *mut ffi::PyObject) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut ffi::PyObject {
        self.0.as_ptr()
    }

    #[inline(always)]
    pub fn into_ptr(self) -> *mut ffi::PyObject {
        std::mem::ManuallyDrop::new(self).as_ptr()
    }

    #[inline(always)]
    pub fn py(&self) -> Python<'_> {
        // SAFETY: an `Object` is used only while attached.
        unsafe { Python::assume_attached() }
    }

    #[inline(always)]
    pub fn bind(&self) -> Borrowed<'_, '_, PyAny> {
        // SAFETY: `self` keeps the object alive.
        unsafe { Borrowed::from_ptr(self.py(), self.as_ptr()) }
    }

    #[inline(always)]
    pub fn into_bound(self, py: Python<'_>) -> Bound<'_, PyAny> {
        // SAFETY: the reference is owned, and given up here.
        unsafe { Bound::from_owned_ptr(py, self.into_ptr()) }
    }

    #[inline(always)]
    pub fn class(&self) -> *mut ffi::PyTypeObject {
        // SAFETY: `self` keeps the object alive.
        unsafe { ffi::Py_TYPE(self.as_ptr()) }
    }

    #[inline(always)]
    pub fn is_coroutine(&self) -> bool {
        self.class() == &raw mut ffi::PyCoro_Type || self.class() == ChannelCall::class()
    }

    pub fn from_error(py: Python<'_>, error: PyErr) -> Self {
        error.into_value(py).into_bound(py).into()
    }

    pub fn into_error(self, py: Python<'_>) -> PyErr {
        PyErr::from_value(self.into_bound(py))
    }

    pub fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        // SAFETY: `Py` is also a transparent non-null pointer, and this one is only borrowed.
        visit.call(unsafe { &*std::ptr::from_ref(self).cast::<Py<PyAny>>() })
    }
}

pub fn visit_all<'a>(
    objects: impl IntoIterator<Item = &'a Object>,
    visit: PyVisit<'_>,
) -> Traversal {
    objects
        .into_iter()
        .try_for_each(|object| object.visit(visit))
}

impl Clone for Object {
    #[inline(always)]
    fn clone(&self) -> Self {
        // SAFETY: the object is alive and the thread attached.
        unsafe { ffi::Py_INCREF(self.as_ptr()) };
        Self(self.0)
    }
}

impl Drop for Object {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the reference is owned and the thread attached.
        unsafe { crate::call::release(self.as_ptr()) }
    }
}

impl From<PyErr> for Object {
    fn from(error: PyErr) -> Self {
        // SAFETY: objects are handled only while attached.
        Self::from_error(unsafe { Python::assume_attached() }, error)
    }
}

impl<T> From<Bound<'_, T>> for Object {
    #[inline(always)]
    fn from(object: Bound<'_, T>) -> Self {
        // SAFETY: a `Bound` is an owned reference, never null.
        Self(unsafe { NonNull::new_unchecked(object.into_ptr()) })
    }
}

impl<'a, 'py> FromPyObject<'a, 'py> for Object {
    type Error = std::convert::Infallible;

    #[inline(always)]
    fn extract(object: Borrowed<'a, 'py, PyAny>) -> Result<Self, Self::Error> {
        Ok(object.to_owned().into())
    }
}

impl<'py> IntoPyObject<'py> for Object {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = std::convert::Infallible;

    #[inline(always)]
    fn into_pyobject(self, py: Python<'py>) -> Result<Self::Output, Self::Error> {
        Ok(self.into_bound(py))
    }
}

/// Collects into a `list`.
impl FromIterator<Object> for Object {
    fn from_iter<I: IntoIterator<Item = Object>>(items: I) -> Self {
        // SAFETY: objects are handled only while attached.
        let py = unsafe { Python::assume_attached() };
        let items: Vec<_> = items.into_iter().collect();
        PyList::new(py, items).expect("memory for a list").into()
    }
}
