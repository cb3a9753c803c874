//! The awaitable for one item of a task driver.

use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use super::TaskDriver;
use super::driver::already_reading;
use crate::call::{self, Sent};
use crate::exclusive::Exclusive;
use crate::object::{Object, Traversal, visit_all};
use crate::slots::{Awaitable, already_awaited, coroutine_methods};

struct State {
    /// Always a `TaskDriver`, until the read is over.
    driver: Option<Object>,
    /// Only the read that suspended the driver may resume or cancel it.
    is_suspended: bool,
}

#[pyclass(frozen, module = "npipeline._core")]
pub struct Read(Exclusive<State>);

impl Read {
    #[inline(always)]
    pub(super) fn of(driver: &Bound<'_, TaskDriver>) -> PyResult<Object> {
        let state = State {
            driver: Some(driver.clone().into()),
            is_suspended: false,
        };
        let Some(spare) = driver.get().spare_read.take(driver.py()) else {
            return Ok(Bound::new(driver.py(), Self(Exclusive::new(state)))?.into());
        };
        *spare.get().0.take().ok_or_else(already_reading)? = state;
        Ok(spare.into())
    }

    /// Runs `act` on the driver, with whether this read is suspended in it.
    #[inline(always)]
    fn run(
        slf: &Bound<'_, Self>,
        act: impl FnOnce(&Bound<'_, TaskDriver>, bool) -> PyResult<Sent>,
    ) -> PyResult<Sent> {
        let mut state = slf.get().0.take().ok_or_else(already_reading)?;
        let Some(object) = state.driver.take() else {
            return Err(already_awaited());
        };
        // SAFETY: `of` put a `TaskDriver` there.
        let driver = unsafe { object.bind().cast_unchecked::<TaskDriver>() };
        let sent = act(&driver, state.is_suspended);
        match sent {
            Ok(Sent::Yielded(_)) => {
                *state = State {
                    driver: Some(object),
                    is_suspended: true,
                }
            }
            _ => driver.get().spare_read.keep(slf),
        }
        sent
    }
}

impl Awaitable for Read {
    #[inline(always)]
    fn step(slf: &Bound<'_, Self>, value: Option<&Object>) -> PyResult<Sent> {
        Self::run(
            slf,
            #[inline(always)]
            |driver, is_suspended| {
                let driver = driver.as_super().get();
                if is_suspended {
                    return TaskDriver::proceed(driver, slf.py(), &|coroutine| {
                        Ok(call::send(coroutine, value)?)
                    });
                }
                TaskDriver::begin(driver, slf.py())
            },
        )
    }

    fn raise(slf: &Bound<'_, Self>, error: Object) -> PyResult<Sent> {
        let state = slf.get().0.take();
        if state.is_none_or(|state| state.driver.is_none()) {
            return Err(error.into_error(slf.py()));
        }
        Self::run(slf, |driver, is_suspended| {
            if !is_suspended {
                return Err(error.into_error(slf.py()));
            }
            TaskDriver::proceed(driver.as_super().get(), slf.py(), &|coroutine| {
                call::throw(coroutine, error.clone())
            })
        })
    }
}

coroutine_methods!(Read {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversal {
        self.0.take().map_or(Ok(()), |state| visit_all(&state.driver, visit))
    }
});
