//! Tells when threads only take turns at one lock, such as the GIL, and so are best on one core.
//!
//! A turn is *clean* if it begins because another thread has stopped to wait. Otherwise that thread
//! is still at work without the lock, and the two need a core each.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How many clean turns in a row show that nothing runs side by side.
const PROOF: usize = 6;
/// After this many it must be shown again, since sharing a core can hide that something would.
const TERM: usize = 2048;
/// Threads that come round more often than this move too few items to gain.
const SHORTEST_ROUND: Duration = Duration::from_micros(40);

/// What one thread remembers.
pub struct History {
    resumed_at: Cell<Option<Instant>>,
    was_at_home: Cell<bool>,
}

impl History {
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            resumed_at: Cell::new(None),
            was_at_home: Cell::new(false),
        }
    }

    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// Its methods are called with the lock held.
pub struct Turns {
    /// The identity of the thread that stopped last, or 0 if one has gone on since.
    vacated_by: AtomicUsize,
    clean: AtomicUsize,
    home: AtomicUsize,
}

impl Turns {
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            vacated_by: AtomicUsize::new(0),
            clean: AtomicUsize::new(0),
            home: AtomicUsize::new(0),
        }
    }

    /// Notes that a thread stops to wait on `core`, which is `None` if it cannot be moved. Gives
    /// the core that it should wake on, if any.
    pub fn leave(&self, history: &History, core: Option<usize>) -> Option<usize> {
        self.vacated_by.store(history.identity(), Relaxed);
        let Some(core) = core else {
            self.clean.store(0, Relaxed);
            return None;
        };
        // The system has moved it, as it would if something else wanted that core.
        if history.was_at_home.take() && core != self.home.load(Relaxed) {
            self.clean.store(0, Relaxed);
        }
        if self.clean.load(Relaxed) < PROOF {
            self.home.store(core, Relaxed);
            return None;
        }
        Some(self.home.load(Relaxed))
    }

    /// Notes that its wait is over.
    pub fn resume(&self, history: &History, is_at_home: bool, now: Instant) {
        let before = self.vacated_by.swap(0, Relaxed);
        let last = history.resumed_at.replace(Some(now));
        let is_clean = before != 0
            && before != history.identity()
            && last.is_none_or(|last| now - last >= SHORTEST_ROUND);
        let clean = self.clean.load(Relaxed) + 1;
        self.clean
            .store(if is_clean { clean % TERM } else { 0 }, Relaxed);
        history.was_at_home.set(is_at_home && clean > PROOF);
    }
}
