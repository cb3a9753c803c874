//! The driver of an `async def` stage: an async iterator that is its own awaitable.
//!
//! Coroutines are stepped inline, and only what one really yields goes up to the event loop. So
//! it works on any loop, and an item that suspends nothing costs no allocation here.

use pyo3::exceptions::{PyGeneratorExit, PyStopAsyncIteration};
use pyo3::prelude::*;
use pyo3::{PyTypeInfo, ffi, intern};

use super::driver::{Driver, Duty, Pump, Waiting, already_reading};
use super::{Chain, Pause};
use crate::call::{self, Sent};
use crate::object::Object;
use crate::slots::{Awaitable, as_next, as_send, itself, with_self};
use crate::state::StageState;

/// Iterates asynchronously over what a chain gives.
#[pyclass(frozen, extends = Driver, module = "npipeline._core")]
pub struct TaskDriver;

impl Awaitable for TaskDriver {
    #[inline(always)]
    fn step(slf: &Bound<'_, Self>, value: Option<&Object>) -> PyResult<Sent> {
        let driver = slf.as_super().get();
        let mut pump = driver.pump()?;
        if pump.suspended.is_some()
            && let Some(yielded) =
                Self::resume(&mut pump, |coroutine| Ok(call::send(coroutine, value)?))?
        {
            return Ok(Sent::Yielded(yielded));
        }
        Self::advance(driver, &mut pump, slf.py())
    }
}

impl TaskDriver {
    pub fn install_slots(py: Python<'_>) {
        unsafe extern "C" fn anext(object: *mut ffi::PyObject) -> *mut ffi::PyObject {
            // SAFETY: this is a slot of a subclass of `Driver`.
            unsafe {
                let begun = with_self(object, |slf: &Bound<'_, Driver>| {
                    TaskDriver::begin(slf.get())
                });
                begun.map_or(std::ptr::null_mut(), |()| itself(object))
            }
        }
        Self::install_await(py);
        // SAFETY: it does what `__anext__` does, and no instance exists yet.
        unsafe { (*(*Self::type_object_raw(py)).tp_as_async).am_anext = Some(anext) };
    }

    /// Refuses a second reader while the first is suspended.
    #[inline(always)]
    fn begin(driver: &Driver) -> PyResult<()> {
        driver.started.set(true);
        match driver.pump()?.suspended {
            Some(_) => Err(already_reading()),
            None => Ok(()),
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
        Ok(PyClassInitializer::from(Driver::new(chain, host, stage, true)?).add_subclass(Self))
    }

    fn __aiter__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
        slf
    }

    fn __anext__(slf: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        Self::begin(slf.as_super().get())?;
        Ok(slf)
    }

    fn __await__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
        slf
    }

    fn __next__(slf: &Bound<'_, Self>) -> PyResult<Option<Object>> {
        as_next(Self::step(slf, None)?)
    }

    #[pyo3(signature = (value, /))]
    fn send(slf: &Bound<'_, Self>, value: Object) -> PyResult<Object> {
        as_send(Self::step(slf, Some(&value))?)
    }

    #[pyo3(signature = (error, value=None, _traceback=None, /))]
    fn throw(
        slf: &Bound<'_, Self>,
        error: Object,
        value: Option<Object>,
        _traceback: Option<Object>,
    ) -> PyResult<Object> {
        let (driver, py, error) = (slf.as_super().get(), slf.py(), value.unwrap_or(error));
        let mut pump = driver.pump()?;
        if pump.suspended.is_none() {
            return Err(error.into_error(py));
        }
        match Self::resume(&mut pump, |coroutine| call::throw(coroutine, error))? {
            Some(yielded) => Ok(yielded),
            None => as_send(Self::advance(driver, &mut pump, py)?),
        }
    }

    fn close(slf: &Bound<'_, Self>) -> PyResult<()> {
        let exit = Object::from_error(slf.py(), PyGeneratorExit::new_err(()));
        match Self::throw(slf, exit, None, None) {
            Err(error) if !error.is_instance_of::<PyGeneratorExit>(slf.py()) => Err(error),
            _ => Ok(()),
        }
    }
}
