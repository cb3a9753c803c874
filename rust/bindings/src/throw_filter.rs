//! Awaits a coroutine, and changes what is thrown into it.

use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use crate::call::{self, Sent};
use crate::object::{Object, Traversal};
use crate::slots::{Awaitable, coroutine_methods};

/// It is native because every resumption of every task passes through it.
#[pyclass(frozen, module = "npipeline._core")]
pub struct ThrowFilter {
    coroutine: Object,
    change: Object,
}

impl Awaitable for ThrowFilter {
    #[inline(always)]
    fn step(slf: &Bound<'_, Self>, value: Option<&Object>) -> PyResult<Sent> {
        Ok(call::send(&slf.get().coroutine, value)?)
    }

    fn raise(slf: &Bound<'_, Self>, error: Object) -> PyResult<Sent> {
        let Self { coroutine, change } = slf.get();
        call::throw(coroutine, call::call(change, &[error])?)
    }
}

coroutine_methods!(ThrowFilter {
    #[new]
    fn new(coroutine: Object, change: Object) -> Self {
        Self { coroutine, change }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversal {
        self.coroutine.visit(visit)?;
        self.change.visit(visit)
    }
});
