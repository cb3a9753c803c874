//! An operator's state, as one flat list of Python values that can be pickled.
//!
//! A tuple for each key would take several times as long to make, to collect and to pickle. The
//! order of the values is part of the format of checkpoints, which `docs/recovery.md` gives.

use npipeline_core::operators::{Batch, Concat, Flatten, Route, Take};
use pyo3::exceptions::PyValueError;
use pyo3::gc::PyVisit;
use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::types::iter::BoundListIterator;

use crate::object::{Object, Traversal};

pub struct Saving<'py>(Bound<'py, PyList>);

impl<'py> Saving<'py> {
    pub fn new(py: Python<'py>) -> Self {
        Self(PyList::empty(py))
    }

    pub fn py(&self) -> Python<'py> {
        self.0.py()
    }

    #[inline]
    pub fn put(&mut self, value: impl IntoPyObject<'py>) -> PyResult<()> {
        self.0.append(value)
    }

    /// Puts their number, and then each.
    pub fn put_all(&mut self, objects: &[Object]) -> PyResult<()> {
        self.put(objects.len())?;
        objects.iter().try_for_each(|each| self.put(each.clone()))
    }

    pub fn finish(self) -> Bound<'py, PyList> {
        self.0
    }
}

pub struct Loading<'py>(BoundListIterator<'py>);

impl<'py> Loading<'py> {
    pub fn new(saved: Bound<'py, PyList>) -> Self {
        Self(saved.into_iter())
    }

    #[inline]
    pub fn take<T: FromPyObjectOwned<'py>>(&mut self) -> PyResult<T> {
        let too_short = || PyValueError::new_err("the saved state is too short");
        let value = self.0.next().ok_or_else(too_short)?;
        value.extract().map_err(Into::into)
    }

    /// Takes a number, and then so many of what `each` takes.
    pub fn take_all<T, C: FromIterator<T>>(
        &mut self,
        mut each: impl FnMut(&mut Self) -> PyResult<T>,
    ) -> PyResult<C> {
        (0..self.take::<usize>()?).map(|_| each(self)).collect()
    }
}

/// The defaults suit an operator that holds nothing while it waits for input.
pub trait Stateful {
    /// It is called only while the operator waits for input. The values are shared with it, so
    /// they must be pickled before it goes on.
    fn snapshot(&self, _saving: &mut Saving<'_>) -> PyResult<()> {
        Ok(())
    }

    /// It is called before the first event.
    fn restore(&mut self, _saved: &mut Loading<'_>) -> PyResult<()> {
        Ok(())
    }

    /// Visits what it owns, beyond what it gives as an `Operator`.
    fn visit(&self, _visit: PyVisit<'_>) -> Traversal {
        Ok(())
    }
}

impl Stateful for Flatten<Object> {}

impl Stateful for Route<Object> {}

/// A run with barriers has none.
impl Stateful for Concat<Object> {}

impl Stateful for Batch<Object> {
    fn snapshot(&self, saving: &mut Saving<'_>) -> PyResult<()> {
        saving.put_all(&self.items)
    }

    fn restore(&mut self, saved: &mut Loading<'_>) -> PyResult<()> {
        self.items = saved.take_all(Loading::take)?;
        Ok(())
    }
}

impl Stateful for Take<Object> {
    fn snapshot(&self, saving: &mut Saving<'_>) -> PyResult<()> {
        saving.put(self.remaining)
    }

    fn restore(&mut self, saved: &mut Loading<'_>) -> PyResult<()> {
        self.remaining = saved.take()?;
        Ok(())
    }
}
