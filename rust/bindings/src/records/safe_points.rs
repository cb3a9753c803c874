//! Puts a safe point between two records whenever their source is summoned.

use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use crate::call;
use crate::object::{Object, Traversal};
use crate::state::{NodeState, Requests};

/// A source, its safe point, and whether that was the last thing given.
#[derive(FromPyObject)]
pub struct Summons(Py<NodeState>, Object, bool);

impl Summons {
    /// Never twice running, in case whoever reads the records does not pass it on.
    #[inline]
    pub fn safe_point(&mut self) -> Option<Object> {
        let Self(source, safe_point, was_last) = self;
        *was_last = source.get().requests.has(Requests::SUMMONS) && !*was_last;
        was_last.then(|| safe_point.clone())
    }
}

#[pyclass(module = "npipeline._core")]
pub struct SafePoints {
    records: Object,
    summons: Summons,
}

#[pymethods]
impl SafePoints {
    #[new]
    fn new(records: &Bound<'_, PyAny>, summons: Summons) -> PyResult<Self> {
        let records = records.try_iter()?.into();
        Ok(Self { records, summons })
    }

    fn __iter__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
        slf
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Object>> {
        match self
            .summons
            .safe_point()
            .or_else(|| call::next(&self.records))
        {
            None => call::iteration_error(false, py).map_or(Ok(None), Err),
            next => Ok(next),
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversal {
        self.records.visit(visit)
    }
}
