//! A run's clock: the system's, or a test's.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::call::call;
use crate::object::Object;

/// The instant at which every clock reads zero.
pub static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The seconds on the system's clock.
#[pyfunction]
pub fn monotonic() -> f64 {
    EPOCH.elapsed().as_secs_f64()
}

/// Reads a test's clock, which is a function that gives seconds, or else the system's.
#[inline]
pub fn now(manual: Option<&Object>) -> PyResult<Instant> {
    let Some(manual) = manual else {
        return Ok(Instant::now());
    };
    let seconds: f64 = call(manual, &[])?.bind().extract()?;
    Ok(*EPOCH + Duration::from_secs_f64(seconds.clamp(0.0, 1e12)))
}

/// The first reading of a clock that is not before `instant`.
pub fn seconds_at(instant: Instant) -> f64 {
    let since = instant.saturating_duration_since(*EPOCH);
    let seconds = since.as_secs_f64();
    match Duration::from_secs_f64(seconds) < since {
        true => seconds.next_up(),
        false => seconds,
    }
}
