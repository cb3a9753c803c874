//! Makes a record from its values.

use std::ptr::null_mut;

use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::gc::PyVisit;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple, PyType};

use crate::call::{self, Raised, owned};
use crate::object::{Object, Traversal, visit_all};

/// `object.__new__(class)`. The class must have no base with a layout of its own.
#[inline]
pub fn blank_instance(class: &Object) -> Result<Object, Raised> {
    let no_arguments = PyTuple::empty(class.py());
    // SAFETY: `object` has a `tp_new`, which takes such a class and returns a new reference.
    unsafe {
        let new = ffi::PyBaseObject_Type.tp_new.unwrap_unchecked();
        owned(new(
            class.as_ptr().cast(),
            no_arguments.as_ptr(),
            null_mut(),
        ))
    }
}

/// `object.__setattr__(record, name, value)`.
#[inline]
pub fn set_field(record: &Object, name: &Object, value: &Object) -> Result<(), Raised> {
    // SAFETY: the three objects are alive.
    match unsafe { ffi::PyObject_GenericSetAttr(record.as_ptr(), name.as_ptr(), value.as_ptr()) } {
        0 => Ok(()),
        _ => Err(Raised),
    }
}

/// Python chooses the quickest way that gives the same record as calling its class.
enum Method {
    Dict,
    Tuple,
    Fields,
    Call,
}

#[pyclass(frozen, module = "npipeline._core")]
pub struct Shape {
    method: Method,
    /// The class, a function to call, or for a dict one that already has the keys.
    maker: Object,
    names: Vec<Object>,
}

#[pymethods]
impl Shape {
    #[new]
    pub fn new(method: &str, maker: Object, names: Vec<Object>) -> PyResult<Self> {
        let is_class_of = |base: Bound<'_, PyType>| {
            let class = maker.bind().cast::<PyType>().ok();
            class.map_or(Ok(false), |class| class.is_subclass(&base))
        };
        let method = match method {
            "dict" if maker.bind().is_instance_of::<PyDict>() => Method::Dict,
            "tuple" if is_class_of(maker.py().get_type::<PyTuple>())? => Method::Tuple,
            "fields" if is_class_of(maker.py().get_type::<PyAny>())? => Method::Fields,
            "call" => Method::Call,
            other => {
                return Err(PyValueError::new_err(format!(
                    "cannot make records by {other:?}"
                )));
            }
        };
        Ok(Self {
            method,
            maker,
            names,
        })
    }

    /// Appends a record for each tuple, which may be longer than is needed. If that raises, the
    /// length of `records` says for which, and the rest of `rows` is unread.
    fn extend(&self, records: &Bound<'_, PyList>, rows: &Bound<'_, PyAny>) -> PyResult<()> {
        let mut values = Vec::with_capacity(self.names.len());
        for row in rows.try_iter()? {
            let row = row?.cast_into::<PyTuple>()?;
            values.clear();
            values.extend(row.iter().take(self.names.len()).map(Object::from));
            records.append(self.make(&values)?)?;
        }
        Ok(())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversal {
        self.visit(visit)
    }
}

impl Shape {
    #[inline]
    pub fn make(&self, values: &[Object]) -> PyResult<Object> {
        match self.method {
            Method::Fields => {
                let record = blank_instance(&self.maker)?;
                for (name, value) in self.names.iter().zip(values) {
                    set_field(&record, name, value)?;
                }
                Ok(record)
            }
            Method::Dict => {
                let record = self.maker.bind().cast::<PyDict>()?.copy()?;
                for (name, value) in self.names.iter().zip(values) {
                    record.set_item(name.bind(), value.bind())?;
                }
                Ok(record.into())
            }
            Method::Tuple => {
                let py = self.maker.py();
                let arguments =
                    PyTuple::new(py, [PyTuple::new(py, values.iter().map(Object::bind))?])?;
                // SAFETY: this is `tuple.__new__(class, values)`, for a class checked in `new`.
                Ok(unsafe {
                    let new = ffi::PyTuple_Type.tp_new.unwrap_unchecked();
                    owned(new(
                        self.maker.as_ptr().cast(),
                        arguments.as_ptr(),
                        null_mut(),
                    ))?
                })
            }
            Method::Call => Ok(call::call(&self.maker, values)?),
        }
    }

    pub fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        self.maker.visit(visit)?;
        visit_all(&self.names, visit)
    }
}
