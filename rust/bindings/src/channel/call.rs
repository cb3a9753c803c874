//! A send or receive that has not been awaited yet.
//!
//! It stands in for the coroutine of the Python method. When awaited it first tries to act at
//! once. If it cannot, or if anything looks at it closely, it makes that coroutine and hands over.

use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use npipeline_core::channel::SendError;
use pyo3::exceptions::{PyRuntimeError, PyRuntimeWarning};
use pyo3::gc::PyVisit;
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTypeInfo, ffi};

use super::ChannelBase;
use crate::call::{self, Sent};
use crate::exclusive::{Exclusive, Guard};
use crate::object::{Object, Traversal, visit_all};
use crate::slots::{Awaitable, already_awaited, coroutine_methods};

static CLASS: AtomicPtr<ffi::PyTypeObject> = AtomicPtr::new(std::ptr::null_mut());

struct Request {
    /// Always a `ChannelBase`.
    channel: Object,
    function: Object,
    /// What to send, or `None` to receive.
    item: Option<Object>,
}

impl Request {
    fn into_coroutine(self) -> PyResult<Object> {
        let arguments: Vec<_> = std::iter::once(self.channel).chain(self.item).collect();
        Ok(call::call(&self.function, &arguments)?)
    }
}

enum State {
    Unstarted(Request),
    HandedOver(Object),
    Finished,
}

#[pyclass(frozen, module = "npipeline._core")]
pub struct ChannelCall(Exclusive<State>);

impl ChannelCall {
    pub fn install_slots(py: Python<'_>) {
        CLASS.store(Self::type_object_raw(py), Relaxed);
        Self::install_await(py);
    }

    #[inline(always)]
    pub fn class() -> *mut ffi::PyTypeObject {
        CLASS.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn start(
        channel: &Bound<'_, ChannelBase>,
        function: &Object,
        item: Option<Object>,
    ) -> PyResult<Object> {
        let request = Request {
            channel: channel.clone().into(),
            function: function.clone(),
            item,
        };
        if let Some(spare) = channel.get().spare_call.take(channel.py()) {
            *spare.get().state()? = State::Unstarted(request);
            return Ok(spare.into());
        }
        Ok(Bound::new(
            channel.py(),
            Self(Exclusive::new(State::Unstarted(request))),
        )?
        .into())
    }

    #[inline(always)]
    fn state(&self) -> PyResult<Guard<'_, State>> {
        self.0
            .take()
            .ok_or_else(|| PyRuntimeError::new_err("this call is already running"))
    }

    /// Gives the result if there was no need to wait, or to yield to the event loop.
    #[inline(always)]
    fn act_at_once(slf: &Bound<'_, Self>) -> PyResult<Option<Object>> {
        let mut state = slf.get().state()?;
        let State::Unstarted(Request { channel, item, .. }) = &mut *state else {
            return Ok(None);
        };
        // SAFETY: `start` put a `ChannelBase` there.
        let channel = unsafe { channel.bind().cast_unchecked::<ChannelBase>() };
        let base = channel.get();
        if base.should_yield() {
            return Ok(None);
        }
        let result = match item.take().map(|item| base.channel.send(item, 1, None)) {
            Some(Ok(())) => slf.py().None().into_bound(slf.py()).into(),
            Some(Err(SendError::Full(refused) | SendError::Closed(refused))) => {
                *item = Some(refused);
                return Ok(None);
            }
            None => match base.channel.receive(None) {
                Ok(received) => received,
                Err(_) => return Ok(None),
            },
        };
        base.spare_call.keep(slf);
        *state = State::Finished;
        Ok(Some(result))
    }

    #[cold]
    fn coroutine(&self) -> PyResult<Option<Object>> {
        let mut state = self.state()?;
        let coroutine = match std::mem::replace(&mut *state, State::Finished) {
            State::Unstarted(request) => request.into_coroutine()?,
            State::HandedOver(coroutine) => coroutine,
            State::Finished => return Ok(None),
        };
        *state = State::HandedOver(coroutine.clone());
        Ok(Some(coroutine))
    }
}

impl Awaitable for ChannelCall {
    #[inline(always)]
    fn step(slf: &Bound<'_, Self>, value: Option<&Object>) -> PyResult<Sent> {
        if let Some(result) = Self::act_at_once(slf)? {
            return Ok(Sent::Returned(result));
        }
        match slf.get().coroutine()? {
            Some(coroutine) => Ok(call::send(&coroutine, value)?),
            None => Err(already_awaited()),
        }
    }

    fn raise(slf: &Bound<'_, Self>, error: Object) -> PyResult<Sent> {
        match slf.get().coroutine()? {
            Some(coroutine) => call::throw(&coroutine, error),
            None => Err(error.into_error(slf.py())),
        }
    }
}

coroutine_methods!(ChannelCall {
    /// Debuggers and event loops read a coroutine's name and frame.
    fn __getattr__(&self, name: &Bound<'_, PyString>) -> PyResult<Object> {
        let coroutine = self
            .coroutine()?
            .ok_or_else(|| pyo3::exceptions::PyAttributeError::new_err(name.to_string()))?;
        Ok(coroutine.bind().getattr(name)?.into())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversal {
        match self.0.take().as_deref() {
            Some(State::Unstarted(Request {
                channel,
                function,
                item,
            })) => visit_all([channel, function].into_iter().chain(item), visit),
            Some(State::HandedOver(coroutine)) => coroutine.visit(visit),
            Some(State::Finished) | None => Ok(()),
        }
    }
});

/// A forgotten `await` would lose an item, so it gets the warning that a coroutine would give.
impl Drop for ChannelCall {
    fn drop(&mut self) {
        if let Some(State::Unstarted(request)) = self.0.take().as_deref() {
            let py = request.channel.py();
            let unwinding = PyErr::take(py);
            let message = c"a send or receive on a Channel was never awaited";
            if let Err(error) = PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), message, 1) {
                error.write_unraisable(py, None);
            }
            if let Some(error) = unwinding {
                error.restore(py);
            }
        }
    }
}
