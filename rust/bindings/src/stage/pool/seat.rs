//! One worker's side of a pool.

use npipeline_core::window::Ticket;
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use super::Pool;
use super::flow::{Flow, WINDOW_PER_CALL};
use crate::object::{Object, Traversal};
use crate::signal::Signal;
use crate::stage::Pause;
use crate::stage::step::{Fate, unawaited};

/// Once the pool is released, it has no items and ignores what it is given.
#[pyclass(frozen, module = "npipeline._core")]
pub struct Seat {
    pool: Py<Pool>,
    worker: usize,
    /// Notified when a worker that was told to sleep should ask again.
    #[pyo3(get)]
    signal: Py<Signal>,
}

impl Seat {
    pub fn new(pool: Py<Pool>, worker: usize, signal: Py<Signal>) -> Self {
        Self {
            pool,
            worker,
            signal,
        }
    }

    #[inline(always)]
    fn with_flow<R>(&self, py: Python<'_>, act: impl FnOnce(&mut Flow) -> R) -> Option<R> {
        self.pool.get().lock(py).as_mut().map(act)
    }

    #[inline(always)]
    fn with_item<R>(&self, py: Python<'_>, act: impl FnOnce(&mut Flow, Ticket) -> R) -> Option<R> {
        self.with_flow(py, |flow| {
            let ticket = *flow.roster.tickets(self.worker).front()?;
            Some(act(flow, ticket))
        })?
    }

    /// The inner error is a mistake in the program, which no error handler may hide.
    #[inline(always)]
    fn fate(&self, result: Object) -> PyResult<PyResult<Fate>> {
        let pool = self.pool.get();
        if result.is_coroutine() && !pool.is_task {
            return Ok(Err(unawaited(&result)));
        }
        Ok(Ok(pool.effect.of(result)?))
    }

    #[inline(always)]
    fn conclude(&self, flow: &mut Flow, fate: PyResult<Fate>, py: Python<'_>) {
        let Some(ticket) = flow.roster.tickets(self.worker).pop_front() else {
            return;
        };
        match fate {
            Ok(Fate::Becomes(output)) => flow.window.put(ticket, output),
            Ok(Fate::Passes) => flow.window.put(ticket, flow.window.item(ticket).clone()),
            Ok(Fate::Ends) => {}
            Err(error) => {
                let position = flow.window.position(ticket);
                flow.keep_fault(Pause::fault_at(py, &flow.node, position, error));
                return;
            }
        }
        flow.window.finish(ticket);
    }

    #[inline(always)]
    fn take_one(&self, flow: &mut Flow) -> Option<Object> {
        flow.take(self.worker, 1);
        let ticket = *flow.roster.tickets(self.worker).front()?;
        Some(flow.window.item(ticket).clone())
    }

    #[inline(always)]
    fn or_nothing(&self, item: Option<Option<Object>>, py: Python<'_>) -> Object {
        item.flatten()
            .unwrap_or_else(|| self.pool.get().nothing.bind(py).clone().into())
    }
}

#[pymethods]
impl Seat {
    /// Gives the next item, or the pool's `nothing`.
    fn take(&self, py: Python<'_>) -> Object {
        self.or_nothing(self.with_flow(py, |flow| self.take_one(flow)), py)
    }

    /// Gives the items that are ready, up to `most`, and sizes the window for such chunks.
    fn take_many(&self, py: Python<'_>, most: usize) -> Vec<Object> {
        let take = |flow: &mut Flow| {
            let calls = flow.roster.most.saturating_mul(most);
            flow.window.set_limit(calls.saturating_mul(WINDOW_PER_CALL));
            flow.take(self.worker, most);
            let tickets = flow.roster.tickets(self.worker).iter();
            tickets
                .map(|each| flow.window.item(*each).clone())
                .collect()
        };
        self.with_flow(py, take).unwrap_or_default()
    }

    /// Gives back its items for any worker to take, all but the first `kept`.
    fn give_back(&self, py: Python<'_>, kept: usize) {
        self.with_flow(py, |flow| {
            while flow.roster.tickets(self.worker).len() > kept
                && let Some(ticket) = flow.roster.tickets(self.worker).pop_back()
            {
                flow.window.give_back(ticket);
            }
            flow.advance();
        });
    }

    /// Finishes its item with the function's result, and takes the next. If it raises, the
    /// result had no truth value, and the item is still its own.
    #[pyo3(signature = (result, /))]
    fn swap(&self, py: Python<'_>, result: Object) -> PyResult<Object> {
        let fate = self.fate(result)?;
        let swap = |flow: &mut Flow| {
            self.conclude(flow, fate, py);
            self.take_one(flow)
        };
        Ok(self.or_nothing(self.with_flow(py, swap), py))
    }

    /// Finishes an item for each result.
    fn finish_many(&self, py: Python<'_>, results: Vec<Object>) -> PyResult<()> {
        let fates = results.into_iter().map(|result| self.fate(result));
        let fates: Vec<_> = fates.collect::<PyResult<_>>()?;
        self.with_flow(py, |flow| {
            for fate in fates {
                self.conclude(flow, fate, py);
            }
            flow.advance();
        });
        Ok(())
    }

    /// Finishes its item with no further output. It leaves at the seat's next call.
    fn skip(&self, py: Python<'_>) {
        self.with_item(py, |flow, ticket| {
            // A generator that timed out may have been stalled.
            flow.roster.resume(ticket);
            self.conclude(flow, Ok(Fate::Ends), py);
        });
    }

    /// Gives its item one more output. After `False` the worker must sleep before the next.
    #[pyo3(signature = (output, /))]
    fn put(&self, py: Python<'_>, output: Object) -> bool {
        let put = |flow: &mut Flow, ticket| {
            flow.window.put(ticket, output);
            flow.may_go_on(self.worker, ticket)
        };
        self.with_item(py, put).unwrap_or(false)
    }

    /// Gives its item outputs that are in memory already, so that no bound applies.
    fn put_many(&self, py: Python<'_>, outputs: Vec<Object>) {
        self.with_item(py, |flow, ticket| {
            for output in outputs {
                flow.window.put(ticket, output);
            }
        });
    }

    /// The item that it is at work on, or the pool's `nothing`.
    #[getter]
    fn item(&self, py: Python<'_>) -> Object {
        let item = self.with_item(py, |flow, ticket| flow.window.item(ticket).clone());
        self.or_nothing(Some(item), py)
    }

    /// Whether it is idle, and every item that there will be has been taken.
    #[getter]
    fn is_spare(&self, py: Python<'_>) -> bool {
        let is_spare = |flow: &mut Flow| {
            flow.input_ended && flow.window.ready() == 0 && flow.roster.is_idle(self.worker)
        };
        self.with_flow(py, is_spare).unwrap_or(true)
    }

    /// Its item's place in the input, or 0 if it has none.
    #[getter]
    fn position(&self, py: Python<'_>) -> u64 {
        self.with_item(py, |flow, ticket| flow.window.position(ticket))
            .unwrap_or(0)
    }

    /// Whether its item has had any output.
    #[getter]
    fn has_emitted(&self, py: Python<'_>) -> bool {
        self.with_item(py, |flow, ticket| flow.window.has_emitted(ticket))
            .unwrap_or(false)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversal {
        visit.call(&self.pool)
    }
}
