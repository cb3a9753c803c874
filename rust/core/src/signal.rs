//! A wake-up for one waiter. It carries no item, so a waiter that gives up loses nothing.

use std::task::Waker;

use crate::sync::{Lock, Mutex};

#[derive(Default)]
enum State {
    #[default]
    Clear,
    Armed(Waker),
    Notified,
}

/// Remembers a notification until it is cleared, so one that comes just before a sleep counts.
#[derive(Default)]
pub struct Signal(Mutex<State>);

impl Signal {
    /// Asks for `waker` to be woken. Returns `false` if there is no need to sleep.
    pub fn arm(&self, waker: Waker) -> bool {
        let mut state = self.0.lock();
        if matches!(*state, State::Notified) {
            return false;
        }
        let stale = std::mem::replace(&mut *state, State::Armed(waker));
        drop(state);
        drop(stale);
        true
    }

    pub fn notify(&self) {
        if let State::Armed(waker) = self.replace(State::Notified) {
            waker.wake();
        }
    }

    pub fn is_notified(&self) -> bool {
        matches!(*self.0.lock(), State::Notified)
    }

    /// Call this after a sleep and before looking for work again.
    pub fn clear(&self) {
        self.replace(State::Clear);
    }

    /// Waking or dropping a waker runs foreign code, so it is handed out of the lock.
    fn replace(&self, next: State) -> State {
        std::mem::replace(&mut *self.0.lock(), next)
    }
}
