//! Lets two busy threads pass the GIL back and forth without going through the kernel.
//!
//! A sleep and a wake-up cost more than a thousand quick items do. So a thread that has to wait
//! first watches, detached, for its signal and for the GIL to come free. A thread for which that
//! fails tries it ever more seldom, so slow and idle streams spend nothing on it.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use npipeline_core::signal::Signal;
use pyo3::prelude::*;

const LONGEST_WATCH: Duration = Duration::from_micros(100);
const MOST_SKIPS: u32 = 256;

/// Counts the times that one of our threads has let go of the GIL to wait.
static RELEASES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many waits to skip after the last failure, and how many of those remain.
    static SKIPS: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
}

/// Returns `false` if the caller should go to sleep.
pub fn watch(signal: &Signal, py: Python<'_>) -> bool {
    let (skips, remaining) = SKIPS.get();
    if remaining > 0 {
        SKIPS.set((skips, remaining - 1));
    } else if py.detach(|| is_handed_over(signal)) {
        SKIPS.set((skips / 2, 0));
        return true;
    } else {
        let skips = (skips * 2 + 1).min(MOST_SKIPS);
        SKIPS.set((skips, skips));
    }
    RELEASES.fetch_add(1, Relaxed);
    false
}

fn is_handed_over(signal: &Signal) -> bool {
    let (mut seen, began) = (RELEASES.fetch_add(1, Relaxed) + 1, Instant::now());
    while began.elapsed() < LONGEST_WATCH {
        let releases = RELEASES.load(Relaxed);
        if (releases != seen || cfg!(Py_GIL_DISABLED)) && signal.is_notified() {
            return true;
        }
        seen = releases;
        // The other thread may need this very core.
        std::thread::yield_now();
    }
    false
}
