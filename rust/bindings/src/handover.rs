//! The first moments of a thread's wait, which are all of it when busy threads pass the GIL round.
//!
//! A sleep and a wake-up on another core cost more than a thousand quick items do, and the items
//! must then follow from one core's cache to the other's. Threads whose turns are very short
//! spin, and so skip the kernel. Those whose turns are longer wait on one core, as `turns` decides.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::Wake;
use std::thread;
use std::time::{Duration, Instant};

use npipeline_core::signal::Signal;
use npipeline_core::turns::{History, Turns};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::affinity::{self, Confinement};

const LONGEST_SPIN: Duration = Duration::from_micros(100);
const MOST_SKIPS: u32 = 256;
/// No signal handler runs meanwhile, so a longer wait is left to Python.
const LONGEST_WATCH: Duration = Duration::from_millis(25);

/// Counts the times that one of our threads has let go of the GIL to wait.
static RELEASES: AtomicUsize = AtomicUsize::new(0);
static TURNS: Turns = Turns::new();

thread_local! {
    /// How many spins to skip after the last failure, and how many of those remain.
    static SKIPS: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
    static HISTORY: History = const { History::new() };
}

/// A new one for each wait. A thread's own parker would not survive a fork on macOS.
#[derive(Default)]
struct Bell {
    is_awaited: Mutex<bool>,
    rung: Condvar,
}

impl Bell {
    fn sleep(&self, signal: &Signal, deadline: Instant) -> bool {
        let mut is_awaited = self
            .is_awaited
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        *is_awaited = true;
        let left = deadline.saturating_duration_since(Instant::now());
        drop(
            self.rung
                .wait_timeout_while(is_awaited, left, |_| !signal.is_notified()),
        );
        signal.is_notified()
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        if self.is_awaited.lock().is_ok_and(|is_awaited| *is_awaited) {
            self.rung.notify_one();
        }
    }
}

/// Returns `false` if the signal is still to come.
pub fn watch(signal: &Signal, seconds: Option<f64>, py: Python<'_>) -> bool {
    // Without the GIL threads do not take turns, and quick workers do better with Python's sleep.
    if cfg!(Py_GIL_DISABLED) {
        return is_spin_due() && py.detach(|| spin(signal));
    }
    let bell = Arc::new(Bell::default());
    if !signal.arm(Arc::clone(&bell).into()) {
        return true;
    }
    let most = LONGEST_WATCH.as_secs_f64();
    let patience = Duration::from_secs_f64(seconds.unwrap_or(most).max(0.0).min(most));
    let deadline = Instant::now() + patience;
    HISTORY.with(|history| {
        let home = TURNS.leave(history, affinity::movable_from());
        let confinement = home.and_then(Confinement::to);
        // SAFETY: the thread is attached, and touches no object until it is again. PyO3's `detach`
        // may run finalisers as it returns, and a thread that one started would stay confined.
        let state = unsafe { ffi::PyEval_SaveThread() };
        RELEASES.fetch_add(1, Relaxed);
        let is_notified = (confinement.is_none() && is_spin_due() && spin(signal))
            || bell.sleep(signal, deadline);
        // SAFETY: it is this thread's state.
        unsafe { ffi::PyEval_RestoreThread(state) };
        if is_notified {
            TURNS.resume(history, confinement.is_some(), Instant::now());
        }
        is_notified
    })
}

/// A thread whose spins fail tries ever more seldom, so slow and idle streams spend nothing.
fn is_spin_due() -> bool {
    let (skips, remaining) = SKIPS.get();
    SKIPS.set((skips, remaining.saturating_sub(1)));
    remaining == 0
}

fn spin(signal: &Signal) -> bool {
    let (skips, _) = SKIPS.get();
    let has_paid = is_handed_over(signal);
    let more = (skips * 2 + 1).min(MOST_SKIPS);
    SKIPS.set(if has_paid {
        (skips / 2, 0)
    } else {
        (more, more)
    });
    has_paid
}

/// Watches for the signal, and for the GIL to come free.
fn is_handed_over(signal: &Signal) -> bool {
    let (mut seen, began) = (RELEASES.load(Relaxed), Instant::now());
    while began.elapsed() < LONGEST_SPIN {
        let releases = RELEASES.load(Relaxed);
        if (releases != seen || cfg!(Py_GIL_DISABLED)) && signal.is_notified() {
            return true;
        }
        seen = releases;
        // The other thread may need this very core.
        thread::yield_now();
    }
    false
}
