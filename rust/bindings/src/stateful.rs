//! An operator's state, as plain Python values that can be pickled.

use npipeline_core::operators::{Batch, Concat, Flatten, Route, Take};
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use crate::keyed::to_object;
use crate::object::{Object, Traversal};

/// The defaults suit an operator that holds nothing while it waits for input.
pub trait Stateful {
    /// It is called only while the operator waits for input. The values are shared with it, so
    /// they must be pickled before it goes on.
    fn snapshot(&self, py: Python<'_>) -> PyResult<Object> {
        to_object(py.None(), py)
    }

    /// It is called before the first event.
    fn restore(&mut self, _state: &Bound<'_, PyAny>) -> PyResult<()> {
        Ok(())
    }

    /// Visits what it owns, beyond what it gives as an `Operator`.
    fn visit(&self, _visit: PyVisit<'_>) -> Traversal {
        Ok(())
    }
}

impl Stateful for Flatten<Object> {}

impl Stateful for Route<Object> {}

/// For an operator whose state is one public field.
macro_rules! state_is {
    ($operator:ident . $field:ident) => {
        impl Stateful for $operator<Object> {
            fn snapshot(&self, py: Python<'_>) -> PyResult<Object> {
                to_object(self.$field.to_owned(), py)
            }

            fn restore(&mut self, state: &Bound<'_, PyAny>) -> PyResult<()> {
                self.$field = state.extract()?;
                Ok(())
            }
        }
    };
}

state_is!(Batch.items);
state_is!(Concat.current);
state_is!(Take.remaining);
