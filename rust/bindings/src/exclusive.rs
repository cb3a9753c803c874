//! Mutable state of a frozen Python object.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};

use npipeline_core::channel::{Channel, State};

use crate::object::Object;

/// A channel is used only while attached, and runs no Python code under its lock. So with the
/// GIL nobody can find it locked, and a real mutex would cost more than all the rest of a send.
#[cfg(not(Py_GIL_DISABLED))]
pub type ObjectChannel = Channel<Object, Exclusive<State<Object>>>;
#[cfg(Py_GIL_DISABLED)]
pub type ObjectChannel = Channel<Object, npipeline_core::sync::Mutex<State<Object>>>;

/// A lock that refuses instead of waiting, as a running generator does. With the GIL it needs no
/// atomic read-modify-write, which matters because it is taken for every item.
///
/// It is used only by attached threads, and by the garbage collector.
pub struct Exclusive<T> {
    taken: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `taken` lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Exclusive<T> {}

impl<T> Exclusive<T> {
    pub fn new(value: T) -> Self {
        Self {
            taken: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    #[inline(always)]
    pub fn take(&self) -> Option<Guard<'_, T>> {
        let was_taken = if cfg!(Py_GIL_DISABLED) {
            self.taken.swap(true, Ordering::Acquire)
        } else {
            let was_taken = self.taken.load(Ordering::Acquire);
            self.taken.store(true, Ordering::Relaxed);
            was_taken
        };
        if was_taken { None } else { Some(Guard(self)) }
    }
}

#[cfg(not(Py_GIL_DISABLED))]
impl<T> npipeline_core::sync::Lock<T> for Exclusive<T> {
    fn new(value: T) -> Self {
        Self::new(value)
    }

    #[inline(always)]
    fn lock(&self) -> impl DerefMut<Target = T> {
        self.take().expect("the GIL keeps other threads out")
    }
}

pub struct Guard<'a, T>(&'a Exclusive<T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.taken.store(false, Ordering::Release);
    }
}
