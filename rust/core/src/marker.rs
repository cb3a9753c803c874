//! What travels among the items, in order, taking no capacity.
//!
//! The end of a stream is not listed: it is the closing of its channel, which a receiver sees
//! after everything that was sent.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::sync::{Lock, Mutex};

/// A source partition and its path, numbered within one stream. A stream begins in origin 0.
pub type Origin = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    /// Another origin exists, though it may not have produced yet.
    Open(Origin),
    /// The items that follow come from this origin.
    From(Origin),
    /// This origin has no more items.
    Close(Origin),
    /// Everything before this belongs to the numbered checkpoint.
    Barrier(u32),
}

impl Marker {
    /// Whether `earlier` says nothing once this follows it directly. Dropping such markers
    /// keeps them bounded where the items between them are dropped.
    pub fn supersedes(self, earlier: Self) -> bool {
        matches!((earlier, self), (Self::From(_), Self::From(_)))
    }
}

/// Carries markers round user code, which sees only items.
#[derive(Default)]
pub struct Relay {
    markers: Mutex<VecDeque<Marker>>,
    /// Spares the lock for the many items that have no marker before them.
    has_any: AtomicBool,
}

impl Relay {
    pub fn push(&self, marker: Marker) {
        let mut markers = self.markers.lock();
        if markers.back().is_some_and(|last| marker.supersedes(*last)) {
            markers.pop_back();
        }
        markers.push_back(marker);
        self.has_any.store(true, Ordering::Release);
    }

    #[inline]
    pub fn pop(&self) -> Option<Marker> {
        if !self.has_any.load(Ordering::Acquire) {
            return None;
        }
        let mut markers = self.markers.lock();
        self.has_any.store(markers.len() > 1, Ordering::Release);
        markers.pop_front()
    }
}
