//! The decorator of `Channel.send`, `receive` and `__anext__`.
//!
//! Making a coroutine costs more than all the rest of a send. A decorated method gives a
//! [`ChannelCall`] instead, but to `inspect` it is still the `async def` that it wraps.

use std::ptr::null_mut;

use pyo3::gc::PyVisit;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{Borrowed, PyTypeInfo, ffi};

use super::{ChannelBase, ChannelCall};
use crate::call::bind_method;
use crate::object::{Object, Traversal};
use crate::slots::with_self;

#[pyclass(frozen, dict, immutable_type, module = "npipeline._core")]
pub struct ChannelMethod {
    /// The interpreter finds this by its offset.
    vectorcall: ffi::vectorcallfunc,
    function: Object,
    /// A method that sends takes an item, and one that receives takes nothing.
    sends: bool,
}

impl ChannelMethod {
    pub fn install_slots(py: Python<'_>) -> PyResult<()> {
        let sample = Bound::new(py, Self::new(py.None().into_bound(py).into(), false))?;
        let offset = (&raw const sample.get().vectorcall).addr() - sample.as_ptr().addr();
        // SAFETY: every instance has the function at that offset, and binding one to a channel
        // only puts the channel before the other arguments, as the second flag promises.
        unsafe {
            let class = &mut *Self::type_object_raw(py);
            class.tp_vectorcall_offset = offset as isize;
            let flags = ffi::Py_TPFLAGS_HAVE_VECTORCALL | ffi::Py_TPFLAGS_METHOD_DESCRIPTOR;
            *(&raw mut class.tp_flags).cast::<std::ffi::c_ulong>() |= flags;
        }
        Ok(())
    }
}

unsafe extern "C" fn vectorcall(
    method: *mut ffi::PyObject,
    arguments: *const *mut ffi::PyObject,
    count_and_flag: usize,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: this is a slot of `ChannelMethod`, and there are `count` live arguments.
    unsafe {
        let called = with_self(method, |slf: &Bound<'_, ChannelMethod>| {
            let ChannelMethod {
                function, sends, ..
            } = slf.get();
            let argument = |index| Borrowed::from_ptr(slf.py(), *arguments.add(index));
            let count = ffi::PyVectorcall_NARGS(count_and_flag);
            if count == 1 + isize::from(*sends)
                && keywords.is_null()
                && let Some(channel) = as_channel(argument(0))
            {
                let item = sends.then(|| argument(1).to_owned().into());
                return ChannelCall::start(&channel, function, item).map(Object::into_ptr);
            }
            // The function itself says what is wrong with the call.
            Ok(ffi::PyObject_Vectorcall(
                function.as_ptr(),
                arguments,
                count_and_flag,
                keywords,
            ))
        });
        called.unwrap_or(null_mut())
    }
}

#[inline(always)]
fn as_channel<'a, 'py>(object: Borrowed<'a, 'py, PyAny>) -> Option<Borrowed<'a, 'py, ChannelBase>> {
    // SAFETY: the object keeps its type alive, and is cast only if that type's base is right.
    unsafe {
        if (*ffi::Py_TYPE(object.as_ptr())).tp_base == ChannelBase::type_object_raw(object.py()) {
            return Some(object.cast_unchecked());
        }
    }
    object.cast().ok()
}

#[pymethods]
impl ChannelMethod {
    #[new]
    fn new(function: Object, sends: bool) -> Self {
        Self {
            vectorcall,
            function,
            sends,
        }
    }

    #[pyo3(signature = (*arguments, **keywords))]
    fn __call__(
        &self,
        arguments: &Bound<'_, PyTuple>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Object> {
        Ok(self.function.bind().call(arguments, keywords)?.into())
    }

    fn __get__(
        slf: Bound<'_, Self>,
        instance: Option<Object>,
        _owner: Option<Object>,
    ) -> PyResult<Object> {
        match instance {
            Some(instance) => bind_method(slf.into(), instance),
            None => Ok(slf.into()),
        }
    }

    fn __getattr__(&self, name: &Bound<'_, PyString>) -> PyResult<Object> {
        Ok(self.function.bind().getattr(name)?.into())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversal {
        self.function.visit(visit)
    }
}
