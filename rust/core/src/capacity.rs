//! How much a channel may hold.

use std::time::Duration;

/// Where an adaptive capacity starts, and the least it shrinks to.
pub const INITIAL: usize = 8;
/// The most an adaptive capacity grows to.
pub const LIMIT: usize = 4096;
/// An adaptive channel holds about this much of its receiver's work.
const HORIZON: Duration = Duration::from_millis(10);
/// One quick run proves little, so growth comes in steps.
const GROWTH: usize = 4;

/// The weight that a receiver got through, and how long that took.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub weight: usize,
    pub time: Duration,
}

pub struct Capacity {
    current: usize,
    floor: usize,
    ceiling: usize,
    /// More of its items than this would burden the cache or the collector. The floor comes first.
    cached: usize,
    /// A sender found the channel full. If none does, the sender is the slower side, and more
    /// room would only let large items pile up when the receiver stalls.
    pressed: bool,
    seen: Work,
}

impl Capacity {
    pub fn fixed(size: usize) -> Self {
        Self::between(size, size)
    }

    pub fn adaptive() -> Self {
        Self::adaptive_from(INITIAL)
    }

    /// For a receiver whose time for a batch hardly depends on the size, up to `batch`.
    pub fn adaptive_from(batch: usize) -> Self {
        Self::between(batch.clamp(INITIAL, LIMIT), LIMIT)
    }

    fn between(floor: usize, ceiling: usize) -> Self {
        Self {
            current: floor,
            floor,
            ceiling,
            cached: ceiling,
            pressed: false,
            seen: Work::default(),
        }
    }

    #[inline]
    pub fn get(&self) -> usize {
        self.current
    }

    pub fn press(&mut self) {
        self.pressed = true;
    }

    pub fn expect_bulk(&mut self, bulk: usize) {
        self.cached = self.ceiling / bulk;
    }

    pub fn observe(&mut self, work: Work) {
        self.seen.weight += work.weight;
        self.seen.time += work.time;
        if self.seen.weight < self.current && self.seen.time < HORIZON {
            return;
        }
        let seen = std::mem::take(&mut self.seen);
        let fits = seen.weight as f64 * HORIZON.div_duration_f64(seen.time);
        let growth = if std::mem::take(&mut self.pressed) {
            GROWTH
        } else {
            1
        };
        self.current = (fits as usize)
            .min(self.current.saturating_mul(growth))
            .min(self.cached)
            .clamp(self.floor, self.ceiling);
    }

    /// Doubles for good, to get stages out of a deadlock. Returns `false` at the ceiling.
    pub fn widen(&mut self) -> bool {
        let can_grow = self.current < self.ceiling;
        self.current = self.current.saturating_mul(2).min(self.ceiling);
        self.floor = self.current;
        can_grow
    }
}
