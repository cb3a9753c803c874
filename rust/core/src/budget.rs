//! Tells a loop that never has to wait when to let others run.

use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long a loop may keep its thread or event loop to itself.
const SLICE: Duration = Duration::from_millis(2);
/// While this much time covers the items between two looks at the clock, they get further apart.
const QUICK: Duration = Duration::from_micros(250);
const LONGEST_STRIDE: i32 = 128;

/// Counts items, and reads the clock only every so many: often for slow items, seldom for quick.
///
/// The fields are atomic only so that it can be shared; a lost update moves a pause slightly.
pub struct Budget {
    left: AtomicI32,
    stride: AtomicI32,
    epoch: Instant,
    checked_nanos: AtomicU64,
    rested_nanos: AtomicU64,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            left: AtomicI32::new(1),
            stride: AtomicI32::new(1),
            epoch: Instant::now(),
            checked_nanos: AtomicU64::new(0),
            rested_nanos: AtomicU64::new(0),
        }
    }
}

impl Budget {
    #[inline(always)]
    pub fn spend(&self) {
        self.left.store(self.left.load(Relaxed) - 1, Relaxed);
    }

    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.left.load(Relaxed) <= 0
    }

    /// Grants more items. Returns `true` if the slice is over, and the caller should pause first.
    pub fn renew(&self) -> bool {
        let now = self.nanos();
        let since = |then: &AtomicU64| Duration::from_nanos(now.saturating_sub(then.load(Relaxed)));
        let stride = if since(&self.checked_nanos) < QUICK {
            (self.stride.load(Relaxed) * 2).min(LONGEST_STRIDE)
        } else {
            1
        };
        self.stride.store(stride, Relaxed);
        self.left.store(stride, Relaxed);
        self.checked_nanos.store(now, Relaxed);
        since(&self.rested_nanos) >= SLICE
    }

    /// Starts a new slice: others have just had their turn.
    pub fn rest(&self) {
        let now = self.nanos();
        self.checked_nanos.store(now, Relaxed);
        self.rested_nanos.store(now, Relaxed);
    }

    fn nanos(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }
}
