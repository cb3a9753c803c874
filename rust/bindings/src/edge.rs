//! The queue between two stages.

use npipeline_core::capacity::Capacity;
use npipeline_core::channel::Overflow;
use npipeline_core::marker::{Barrier, Marker};
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use crate::bulk::bulk_of;
use crate::exclusive::ObjectChannel;
use crate::object::{Object, Traversal};
use crate::signal::Signal;

/// In an adaptive queue, text and bytes weigh one more for each 16 KiB, so that at its limit it
/// holds 64 MiB of them, even when a quick receiver suddenly stalls.
const BYTES_PER_WEIGHT: usize = 16 * 1024;

/// A queue with one sending stage and one receiving stage.
#[pyclass(frozen, module = "npipeline._core")]
pub struct Edge {
    pub channel: ObjectChannel,
    is_adaptive: bool,
    carries_batches: bool,
}

impl Edge {
    /// Notes what the sender has had to wait with.
    pub fn expect_more_like(&self, item: &Object) {
        // A batch weighs as much as its items already.
        if !self.carries_batches {
            self.channel.expect_bulk(bulk_of(item));
        }
    }

    #[inline(always)]
    pub fn weigh(&self, item: &Object) -> u32 {
        let (class, pointer) = (item.class(), item.as_ptr());
        // SAFETY: each size is read from an object of the type that was just checked.
        let weight = unsafe {
            if class == &raw mut ffi::PyList_Type && self.carries_batches {
                ffi::PyList_GET_SIZE(pointer).max(1) as usize
            } else if class == &raw mut ffi::PyUnicode_Type && self.is_adaptive {
                1 + ffi::PyUnicode_GetLength(pointer) as usize / BYTES_PER_WEIGHT
            } else if self.is_adaptive
                && (class == &raw mut ffi::PyBytes_Type || class == &raw mut ffi::PyByteArray_Type)
            {
                1 + ffi::Py_SIZE(pointer) as usize / BYTES_PER_WEIGHT
            } else {
                1
            }
        };
        weight.try_into().unwrap_or(u32::MAX)
    }
}

#[pymethods]
impl Edge {
    #[new]
    #[pyo3(signature = (capacity, overflow, carries_batches, least = 0))]
    fn new(
        capacity: Option<usize>,
        overflow: &str,
        carries_batches: bool,
        least: usize,
    ) -> PyResult<Self> {
        let overflow = match overflow {
            "block" => Overflow::Block,
            "drop_oldest" => Overflow::DropOldest,
            "drop_newest" => Overflow::DropNewest,
            other => return Err(PyValueError::new_err(format!("no overflow {other:?}"))),
        };
        Ok(Self {
            channel: ObjectChannel::new(
                capacity.map_or_else(|| Capacity::adaptive_from(least), Capacity::fixed),
                overflow,
            ),
            is_adaptive: capacity.is_none(),
            carries_batches,
        })
    }

    /// Queues an item however full it is. Returns `False` if it is closed.
    fn force(&self, item: Object) -> bool {
        self.channel.force(item).is_ok()
    }

    fn send_barrier(&self, saves: bool) {
        self.channel.mark(Marker::Barrier(Barrier::new(saves)));
    }

    /// If there is no room, `waiter` is notified when there may be.
    fn has_room(&self, waiter: &Signal) -> bool {
        self.channel.has_room(&waiter.0)
    }

    /// Forgets a waiter that gives up.
    fn withdraw(&self, waiter: &Signal) {
        self.channel.withdraw(&waiter.0);
    }

    #[getter]
    fn load(&self) -> usize {
        self.channel.load()
    }

    /// Ends the stream after what is queued.
    fn end(&self) {
        self.channel.close();
    }

    /// Drops what is queued and refuses more: the receiver has gone.
    fn discard(&self) {
        self.channel.discard();
    }

    /// Makes room to get out of a deadlock. Returns `False` if it cannot.
    fn widen(&self) -> bool {
        self.channel.widen()
    }

    #[getter]
    fn capacity(&self) -> usize {
        self.channel.capacity()
    }

    #[getter]
    fn dropped(&self) -> u64 {
        self.channel.dropped()
    }

    // No thread is in the channel's lock when the collector runs: it never covers Python code.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversal {
        self.channel.visit(|item| item.visit(visit))
    }

    fn __clear__(&self) {
        self.channel.discard();
    }
}

/// An edge as the core's `Inputs` holds it.
pub struct EdgeHandle(pub Py<Edge>);

impl std::ops::Deref for EdgeHandle {
    type Target = ObjectChannel;

    #[inline(always)]
    fn deref(&self) -> &ObjectChannel {
        &self.0.get().channel
    }
}
