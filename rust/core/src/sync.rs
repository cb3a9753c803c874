//! Locks. The standard one is swapped for loom's when model checking.

#[cfg(loom)]
use loom::sync as imp;
#[cfg(not(loom))]
use std::sync as imp;

use std::ops::DerefMut;
use std::sync::PoisonError;

/// A lock around `T`. A caller whose threads already take turns can supply a cheaper one.
///
/// No foreign code runs under a lock of this crate, and no lock is held while another is taken.
pub trait Lock<T> {
    fn new(value: T) -> Self;

    fn lock(&self) -> impl DerefMut<Target = T>;
}

/// A mutex without poisoning: nothing under it can leave its state half changed.
#[derive(Default)]
pub struct Mutex<T>(imp::Mutex<T>);

impl<T> Lock<T> for Mutex<T> {
    fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }

    #[inline]
    fn lock(&self) -> impl DerefMut<Target = T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
