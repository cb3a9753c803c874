//! The driver of an `async def` stage: an async iterator.
//!
//! Coroutines are stepped inline, and only what one really yields goes up to the event loop. So
//! it works on any loop, and an item that suspends nothing costs no allocation here.

use pyo3::exceptions::PyStopAsyncIteration;
use pyo3::prelude::*;
use pyo3::{PyTypeInfo, ffi, intern};

use super::driver::{Driver, Duty, Pump, Waiting, already_reading};
use super::{Chain, Pause, Read};
use crate::call::{self, Sent};
use crate::object::Object;
use crate::slots::{Awaitable, with_self};
use crate::spare::Spare;
use crate::state::StageState;

/// Iterates asynchronously over what a chain gives.
#[pyclass(frozen, extends = Driver, module = "npipeline._core")]
pub struct TaskDriver {
    pub(super) spare_read: Spare<Read>,
}

impl TaskDriver {
    pub fn install_slots(py: Python<'_>) {
        unsafe extern "C" fn anext(object: *mut ffi::PyObject) -> *mut ffi::PyObject {
            // SAFETY: this is a slot of `TaskDriver`.
            unsafe { with_self(object, Read::of) }.map_or(std::ptr::null_mut(), Object::into_ptr)
        }
        Read::install_await(py);
        // SAFETY: it does what `__anext__` does, and no instance exists yet.
        unsafe { (*(*Self::type_object_raw(py)).tp_as_async).am_anext = Some(anext) };
    }

    /// Starts a read, unless another is suspended.
    #[inline(always)]
    pub(super) fn begin(driver: &Driver, py: Python<'_>) -> PyResult<Sent> {
        let mut pump = driver.pump()?;
        if pump.suspended.is_some() {
            return Err(already_reading());
        }
        driver.started.set(true);
        Self::advance(driver, &mut pump, py)
    }

    /// Goes on with the suspended read. `run` sends or throws into its coroutine.
    #[inline(never)]
    pub(super) fn proceed(
        driver: &Driver,
        py: Python<'_>,
        run: &dyn Fn(&Object) -> PyResult<Sent>,
    ) -> PyResult<Sent> {
        let mut pump = driver.pump()?;
        match Self::resume(&mut pump, run)? {
            Some(yielded) => Ok(Sent::Yielded(yielded)),
            None => Self::advance(driver, &mut pump, py),
        }
    }

    #[inline(always)]
    fn advance(driver: &Driver, pump: &mut Pump, py: Python<'_>) -> PyResult<Sent> {
        loop {
            match pump.pull() {
                Ok(item) => return Ok(Sent::Returned(item)),
                Err(pause) => {
                    if let Some(yielded) = Self::get_past(pause, driver, pump, py)? {
                        return Ok(Sent::Yielded(yielded));
                    }
                }
            }
        }
    }

    /// Gives what to yield to the event loop, if the task has to suspend.
    #[inline(never)]
    fn get_past(
        pause: Pause,
        driver: &Driver,
        pump: &mut Pump,
        py: Python<'_>,
    ) -> PyResult<Option<Object>> {
        let (coroutine, channel) = match pump.handle(pause, py)? {
            Duty::PullAgain => return Ok(None),
            Duty::End => return Err(PyStopAsyncIteration::new_err(())),
            Duty::Suspend(suspension) => {
                pump.suspended = Some((suspension.coroutine, Waiting::User));
                return Ok(Some(suspension.yielded));
            }
            Duty::Breathe => (pump.call_host(intern!(py, "breathe"), ()), None),
            Duty::Attend(coroutine) => (Ok(coroutine), None),
            Duty::Wait(wait) => pump.begin_wait(*wait, &driver.signal),
        };
        pump.suspended = Some((coroutine?, Waiting::Host(channel)));
        Self::resume(pump, |coroutine| Ok(call::send(coroutine, None)?))
    }

    /// Runs the suspended coroutine on, and gives what it yields if it is not finished.
    #[inline(never)]
    fn resume(
        pump: &mut Pump,
        run: impl FnOnce(&Object) -> PyResult<Sent>,
    ) -> PyResult<Option<Object>> {
        let Some((coroutine, waiting)) = pump.suspended.take() else {
            return Ok(None);
        };
        let result = match run(&coroutine) {
            Ok(Sent::Yielded(yielded)) => {
                pump.suspended = Some((coroutine, waiting));
                return Ok(Some(yielded));
            }
            Ok(Sent::Returned(value)) => Ok(value),
            Err(error) => Err(error),
        };
        match waiting {
            Waiting::User => {
                pump.context.budget.rest();
                pump.context.reply = Some(result);
            }
            // The chain has kept its place, so a cancelled wait loses nothing.
            Waiting::Host(channel) => {
                pump.end_wait(channel);
                result?;
            }
        }
        Ok(None)
    }
}

#[pymethods]
impl TaskDriver {
    #[new]
    fn new(
        chain: &mut Chain,
        host: Object,
        stage: Py<StageState>,
    ) -> PyResult<PyClassInitializer<Self>> {
        Ok(
            PyClassInitializer::from(Driver::new(chain, host, stage, true)?).add_subclass(Self {
                spare_read: Spare::default(),
            }),
        )
    }

    fn __aiter__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
        slf
    }

    fn __anext__(slf: &Bound<'_, Self>) -> PyResult<Object> {
        Read::of(slf)
    }
}
