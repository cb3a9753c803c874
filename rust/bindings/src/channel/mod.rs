//! The native half of the public `Channel`: whatever can be done at once. When it cannot, the
//! Python subclass takes over, and waits or raises.

mod call;
mod method;

use npipeline_core::budget::Budget;
use npipeline_core::capacity::Capacity;
use npipeline_core::channel::{Overflow, ReceiveError, SendError};
use pyo3::gc::PyVisit;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString};

pub use call::ChannelCall;
pub use method::ChannelMethod;

use crate::call::call_method;
use crate::exclusive::ObjectChannel;
use crate::object::{Object, Traversal};
use crate::signal::Signal;
use crate::spare::Spare;

/// The base class of `npipeline.Channel`.
#[pyclass(frozen, subclass, generic, module = "npipeline._core")]
pub struct ChannelBase {
    pub channel: ObjectChannel,
    /// Shared by the tasks on this channel, so that one that never waits still yields to its loop.
    budget: Budget,
    spare_call: Spare<ChannelCall>,
}

impl ChannelBase {
    #[inline(always)]
    fn should_yield(&self) -> bool {
        self.budget.spend();
        self.budget.is_spent() && self.budget.renew()
    }

    #[inline(always)]
    fn send_or(slf: &Bound<'_, Self>, item: Object, fallback: &str) -> PyResult<()> {
        if let Err(SendError::Full(item) | SendError::Closed(item)) =
            slf.get().channel.send(item, 1, None)
        {
            call_method(slf, &PyString::intern(slf.py(), fallback), (item,))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn receive_or(slf: &Bound<'_, Self>, fallback: &str) -> PyResult<Object> {
        let received = slf.get().channel.receive(None);
        received.or_else(|_| call_method(slf, &PyString::intern(slf.py(), fallback), ()))
    }
}

#[pymethods]
impl ChannelBase {
    #[new]
    fn new(capacity: usize) -> Self {
        Self {
            channel: ObjectChannel::new(Capacity::fixed(capacity), Overflow::Block),
            budget: Budget::default(),
            spare_call: Spare::default(),
        }
    }

    /// Send an item, blocking this thread while the channel is full.
    ///
    /// Raises `ChannelClosed` if it is closed.
    #[pyo3(signature = (item, /))]
    fn send_blocking(slf: &Bound<'_, Self>, item: Object) -> PyResult<()> {
        Self::send_or(slf, item, "_send_blocking")
    }

    /// Send an item now, or raise `ChannelFull` or `ChannelClosed`.
    #[pyo3(signature = (item, /))]
    fn send_nowait(slf: &Bound<'_, Self>, item: Object) -> PyResult<()> {
        Self::send_or(slf, item, "_send_nowait")
    }

    /// Take the next item, blocking this thread until there is one.
    ///
    /// Raises `ChannelClosed` once the channel is closed and empty.
    fn receive_blocking(slf: &Bound<'_, Self>) -> PyResult<Object> {
        Self::receive_or(slf, "_receive_blocking")
    }

    /// Take the next item now, or raise `ChannelEmpty` or `ChannelClosed`.
    fn receive_nowait(slf: &Bound<'_, Self>) -> PyResult<Object> {
        Self::receive_or(slf, "_receive_nowait")
    }

    /// Refuse further sends, and wake all who wait. Queued items can still be received.
    fn close(&self) {
        self.channel.close();
    }

    /// Whether `close` was called.
    #[getter]
    fn closed(&self) -> bool {
        self.channel.is_closed()
    }

    /// The most items that the channel holds.
    #[getter]
    fn capacity(&self) -> usize {
        self.channel.capacity()
    }

    fn __len__(&self) -> usize {
        self.channel.load()
    }

    fn __bool__(&self) -> bool {
        true
    }

    fn __iter__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
        slf
    }

    fn __next__(slf: &Bound<'_, Self>) -> PyResult<Object> {
        Self::receive_or(slf, "_next_blocking")
    }

    /// Whether this channel's tasks have kept their loop for too long since `_yielded`.
    fn _is_overdue(&self) -> bool {
        self.budget.renew()
    }

    fn _yielded(&self) {
        self.budget.rest();
    }

    /// Sends what fits of `items[start:]`. Gives the index reached, or `None` if closed.
    fn _send_some(
        &self,
        items: &Bound<'_, PyList>,
        start: usize,
        waiter: Option<&Signal>,
    ) -> PyResult<Option<usize>> {
        for index in start..items.len() {
            let waiter = waiter.map(|signal| &signal.0);
            match self.channel.send(items.get_item(index)?.into(), 1, waiter) {
                Ok(()) => {}
                Err(SendError::Full(_)) => return Ok(Some(index)),
                Err(SendError::Closed(_)) => return Ok(None),
            }
        }
        Ok(Some(items.len()))
    }

    /// Gives what is ready, which may be nothing, or `None` if closed and empty.
    fn _receive_some(&self, most: usize, waiter: Option<&Signal>) -> Option<Vec<Object>> {
        match self.channel.receive(waiter.map(|signal| &signal.0)) {
            Ok(first) => {
                let others = std::iter::from_fn(|| self.channel.receive(None).ok());
                Some(std::iter::once(first).chain(others).take(most).collect())
            }
            Err(ReceiveError::Empty) => Some(Vec::new()),
            Err(ReceiveError::Closed) => None,
        }
    }

    fn _withdraw(&self, waiter: &Signal) {
        self.channel.withdraw(&waiter.0);
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversal {
        self.channel.visit(|item| item.visit(visit))
    }

    fn __clear__(&self) {
        self.channel.discard();
    }
}
