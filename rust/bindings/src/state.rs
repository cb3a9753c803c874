//! The few facts that a running stage shares with other threads.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use pyo3::prelude::*;

use crate::object::Object;

/// A count with one writer, so that adding to it is a plain load and store.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    pub fn increment(&self) {
        self.0.store(self.get() + 1, Ordering::Relaxed);
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    #[inline(always)]
    pub fn set(&self, value: bool) {
        self.0.store(value, Ordering::Release);
    }

    #[inline(always)]
    pub fn get(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// One node's part in one run.
#[pyclass(frozen, module = "npipeline._core")]
#[derive(Default)]
pub struct NodeState {
    #[pyo3(get)]
    name: String,
    pub items_in: Counter,
    pub items_out: Counter,
    pub draining: Flag,
    pub producing: Flag,
}

#[pymethods]
impl NodeState {
    #[new]
    fn new(name: String) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }

    #[getter]
    fn items_in(&self) -> u64 {
        self.items_in.get()
    }

    #[getter]
    fn items_out(&self) -> u64 {
        self.items_out.get()
    }

    /// Whether this source's own code is running or suspended.
    #[getter]
    fn producing(&self) -> bool {
        self.producing.get()
    }

    /// Ends this source before its next item.
    fn drain(&self) {
        self.draining.set(true);
    }
}

/// Carries failure, cancel and stop to a stage, past any queue.
#[pyclass(frozen, module = "npipeline._core")]
#[derive(Default)]
pub struct StageState {
    pub halted: Flag,
    pub must_breathe: Flag,
    /// Reads the run's clock, unless that is the system's.
    pub manual_clock: Option<Object>,
}

#[pymethods]
impl StageState {
    #[new]
    #[pyo3(signature = (manual_clock=None))]
    fn new(manual_clock: Option<Object>) -> Self {
        Self {
            manual_clock,
            ..Self::default()
        }
    }

    fn halt(&self) {
        self.halted.set(true);
    }

    /// Has a driver call the host's `breathe` within a few items.
    fn request_breath(&self) {
        self.must_breathe.set(true);
    }

    #[getter]
    fn halted(&self) -> bool {
        self.halted.get()
    }
}
