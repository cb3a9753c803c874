//! Reuse of the small awaitables that are made for every item.

use pyo3::ffi;
use pyo3::prelude::*;

use crate::exclusive::Exclusive;
use crate::object::Object;

/// A finished awaitable, which holds no references and so cannot be part of a cycle.
pub struct Spare<T>(
    Exclusive<Option<Object>>,
    std::marker::PhantomData<fn() -> T>,
);

impl<T> Default for Spare<T> {
    fn default() -> Self {
        Self(Exclusive::new(None), std::marker::PhantomData)
    }
}

impl<T> Spare<T> {
    /// Gives it only if nobody else still has it.
    #[inline(always)]
    pub fn take<'py>(&self, py: Python<'py>) -> Option<Bound<'py, T>> {
        let spare = self.0.take()?.take()?;
        // SAFETY: it is alive, and `keep` was given a `T`.
        unsafe {
            (ffi::Py_REFCNT(spare.as_ptr()) == 1)
                .then(|| spare.into_bound(py).cast_into_unchecked())
        }
    }

    /// Without the GIL a reference count proves nothing, so nothing is kept.
    #[inline(always)]
    pub fn keep(&self, finished: &Bound<'_, T>) {
        if !cfg!(Py_GIL_DISABLED)
            && let Some(mut spare) = self.0.take()
        {
            *spare = Some(finished.clone().into());
        }
    }
}
