//! Orders the slots of a table by when each was last touched, to expire the oldest.

use crate::watermark::Time;

#[derive(Clone, Copy, Default)]
struct Link {
    older: usize,
    newer: usize,
    time: Time,
}

/// A ring, in which link 0 stands between the newest and the oldest. Slot `n` is link `n + 1`.
pub struct Recency(Vec<Link>);

impl Default for Recency {
    fn default() -> Self {
        Self(vec![Link::default()])
    }
}

impl Recency {
    /// Adds a slot that is not there. `time` is no earlier than any other's.
    #[inline]
    pub fn push(&mut self, slot: usize, time: Time) {
        let (index, older) = (slot + 1, self.0[0].older);
        if index >= self.0.len() {
            self.0.resize(index + 1, Link::default());
        }
        self.0[index] = Link {
            older,
            newer: 0,
            time,
        };
        self.0[older].newer = index;
        self.0[0].older = index;
    }

    #[inline]
    pub fn remove(&mut self, slot: usize) {
        let Link { older, newer, .. } = self.0[slot + 1];
        self.0[older].newer = newer;
        self.0[newer].older = older;
    }

    /// The slots and their times, oldest first.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (usize, Time)> {
        let indexes = std::iter::successors(Some(0), |index| Some(self.0[*index].newer)).skip(1);
        indexes.map_while(|index| Some((index.checked_sub(1)?, self.0[index].time)))
    }
}
