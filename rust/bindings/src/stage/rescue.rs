//! Asks a node's error handling what to do about an item. It costs nothing until one fails.

use pyo3::gc::PyVisit;
use pyo3::prelude::*;
use pyo3::types::PyBool;

use super::{Pause, run_inline};
use crate::call::call;
use crate::object::{Object, Traversal};

/// A function of the item, its error, and whether it has had outputs. After any backoff, it
/// answers `True` to try again, `False` to go on without the item, or the exception to fail with.
/// In a task that may have to wait, it gives a coroutine for the answer.
#[derive(FromPyObject)]
pub struct Rescue(Object);

impl Rescue {
    /// The outer error is a suspension, whose reply is the answer.
    pub fn ask(
        &self,
        item: &Object,
        error: Object,
        has_emitted: bool,
    ) -> Result<PyResult<Object>, Pause> {
        let has_emitted = PyBool::new(item.py(), has_emitted).to_owned().into();
        let mut answer = call(&self.0, &[item.clone(), error, has_emitted]);
        if answer.as_ref().is_ok_and(Object::is_coroutine) {
            answer = run_inline(answer)?;
        }
        Ok(answer.map_err(PyErr::from))
    }

    /// Reads an answer as whether to try again.
    pub fn verdict(answer: PyResult<Object>, py: Python<'_>) -> PyResult<bool> {
        let answer = answer?.into_bound(py);
        match answer.cast_exact::<PyBool>() {
            Ok(again) => Ok(again.is_true()),
            Err(_) => Err(PyErr::from_value(answer)),
        }
    }

    pub fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        self.0.visit(visit)
    }
}
