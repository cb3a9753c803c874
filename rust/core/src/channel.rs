//! The bounded queue for many senders and many receivers.
//!
//! Items are dropped and waiters are woken only after the lock is released, because both can
//! run foreign code. A waiter is woken once and then forgotten, so a run of items costs one
//! wake-up.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ops::DerefMut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::capacity::{Capacity, Work};
use crate::entries::{Entries, Entry};
use crate::marker::Marker;
use crate::signal::Signal;
use crate::sync::{Lock, Mutex};

/// A receiver takes at most this fraction of the capacity at once, so senders can work meanwhile.
const RUNS_PER_CAPACITY: usize = 4;

/// What a full channel does with one more item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    Block,
    DropOldest,
    DropNewest,
}

/// A refused item comes back to its sender.
#[derive(Debug, PartialEq, Eq)]
pub enum SendError<T> {
    Full(T),
    Closed(T),
}

#[derive(Debug, PartialEq, Eq)]
pub enum ReceiveError {
    Empty,
    /// Closed, and everything that was sent has been received.
    Closed,
}

/// Entries that a receiver took in one lock hold. They still count against the capacity until it
/// comes back, all but the first, which is in its hands.
pub struct Run<T> {
    pub entries: Entries<T>,
    /// The weight of everything taken.
    pub weight: usize,
}

impl<T> Default for Run<T> {
    fn default() -> Self {
        Self {
            entries: Entries::default(),
            weight: 0,
        }
    }
}

/// Signals to notify, first come first served.
#[derive(Default)]
struct Waiters(VecDeque<Arc<Signal>>);

impl Waiters {
    fn add(&mut self, waiter: Option<&Arc<Signal>>) {
        // A stage that watches several channels asks again without having been woken by this one.
        if let Some(waiter) = waiter
            && !self.0.back().is_some_and(|last| Arc::ptr_eq(last, waiter))
        {
            self.0.push_back(Arc::clone(waiter));
        }
    }

    fn remove(&mut self, waiter: &Arc<Signal>) {
        self.0.retain(|other| !Arc::ptr_eq(other, waiter));
    }
}

/// What a channel keeps under its lock.
pub struct State<T> {
    entries: Entries<T>,
    load: usize,
    /// The part of the load that is in the receiver's run.
    in_run: usize,
    capacity: Capacity,
    closed: bool,
    dropped: u64,
    senders: Waiters,
    receivers: Waiters,
}

impl<T> State<T> {
    /// An item heavier than the whole capacity passes alone.
    #[inline]
    fn has_room(&self, weight: u32) -> bool {
        self.load + weight as usize <= self.capacity.get() || self.load == 0
    }

    fn nothing_ready(&mut self, waiter: Option<&Arc<Signal>>) -> ReceiveError {
        if self.closed {
            return ReceiveError::Closed;
        }
        self.receivers.add(waiter);
        ReceiveError::Empty
    }

    fn evict_oldest(&mut self) -> Option<T> {
        let (item, weight) = self.entries.evict()?;
        self.load -= weight as usize;
        self.dropped += 1;
        Some(item)
    }
}

pub struct Channel<T, L = Mutex<State<T>>> {
    state: L,
    item: PhantomData<fn(T) -> T>,
    overflow: Overflow,
    /// How much of the run is really left. Its receiver updates this without the lock.
    left_of_run: AtomicUsize,
}

impl<T, L: Lock<State<T>>> Channel<T, L> {
    pub fn new(capacity: Capacity, overflow: Overflow) -> Self {
        let state = State {
            entries: Entries::default(),
            load: 0,
            in_run: 0,
            capacity,
            closed: false,
            dropped: 0,
            senders: Waiters::default(),
            receivers: Waiters::default(),
        };
        Self {
            state: L::new(state),
            item: PhantomData,
            overflow,
            left_of_run: AtomicUsize::new(0),
        }
    }

    /// Queues an item. If the channel is full, `waiter` is notified when it may have room.
    #[inline(always)]
    pub fn send(
        &self,
        item: T,
        weight: u32,
        waiter: Option<&Arc<Signal>>,
    ) -> Result<(), SendError<T>> {
        let state = self.state.lock();
        if state.closed || !state.has_room(weight) {
            return self.send_without_room(state, item, weight, waiter);
        }
        Self::push(state, item, weight);
        Ok(())
    }

    #[inline(always)]
    fn push(mut state: impl DerefMut<Target = State<T>>, item: T, weight: u32) {
        state.load += weight as usize;
        state.entries.push(item, weight);
        let receiver = state.receivers.0.pop_front();
        unlock_and_notify(state, receiver);
    }

    #[cold]
    fn send_without_room(
        &self,
        mut state: impl DerefMut<Target = State<T>>,
        item: T,
        weight: u32,
        waiter: Option<&Arc<Signal>>,
    ) -> Result<(), SendError<T>> {
        if state.closed {
            return Err(SendError::Closed(item));
        }
        state.capacity.press();
        match self.overflow {
            Overflow::Block => {
                state.senders.add(waiter);
                return Err(SendError::Full(item));
            }
            Overflow::DropNewest => {
                state.dropped += 1;
                drop(state);
            }
            Overflow::DropOldest => {
                let mut evicted = Vec::new();
                while !state.has_room(weight)
                    && let Some(oldest) = state.evict_oldest()
                {
                    evicted.push(oldest);
                }
                Self::push(state, item, weight);
            }
        }
        Ok(())
    }

    /// Queues an item however full the channel is, for a sender that cannot wait until later.
    pub fn force(&self, item: T) -> Result<(), SendError<T>> {
        let state = self.state.lock();
        if state.closed {
            return Err(SendError::Closed(item));
        }
        Self::push(state, item, 1);
        Ok(())
    }

    /// Says whether a send would not have to wait. If it would, `waiter` is notified later.
    #[inline]
    pub fn has_room(&self, waiter: &Arc<Signal>) -> bool {
        let mut state = self.state.lock();
        let has_room = state.closed || state.has_room(1);
        if !has_room {
            state.capacity.press();
            state.senders.add(Some(waiter));
        }
        has_room
    }

    /// Notes that the sender is held up elsewhere. If this is as full, it would have been next.
    pub fn press_if_full(&self) {
        let mut state = self.state.lock();
        if !state.has_room(1) {
            state.capacity.press();
        }
    }

    /// Notes that each item costs as much to keep as `bulk` ordinary ones.
    pub fn expect_bulk(&self, bulk: usize) {
        self.state.lock().capacity.expect_bulk(bulk);
    }

    /// Queues a marker, however full the channel is.
    pub fn mark(&self, marker: Marker) {
        let mut state = self.state.lock();
        if state.closed {
            return;
        }
        state.entries.mark(marker);
        let receiver = state.receivers.0.pop_front();
        unlock_and_notify(state, receiver);
    }

    /// Takes one item, passing over markers. If there is none, `waiter` is notified of the next.
    #[inline(always)]
    pub fn receive(&self, waiter: Option<&Arc<Signal>>) -> Result<T, ReceiveError> {
        let mut state = self.state.lock();
        while let Some(entry) = state.entries.next() {
            if let Entry::Item { item, weight } = entry {
                state.load -= weight as usize;
                let sender = state.senders.0.pop_front();
                unlock_and_notify(state, sender);
                return Ok(item);
            }
        }
        Err(state.nothing_ready(waiter))
    }

    /// Refills an emptied `run` with what is ready. `work` is what the last one took.
    pub fn receive_run(
        &self,
        run: &mut Run<T>,
        work: Option<Work>,
        waiter: Option<&Arc<Signal>>,
    ) -> Result<(), ReceiveError> {
        let mut state = self.state.lock();
        if let Some(work) = work {
            state.capacity.observe(work);
        }
        // What a receiver has taken can no longer be dropped, so a dropping channel gives singly.
        let most = match self.overflow {
            Overflow::Block => state.capacity.get().div_ceil(RUNS_PER_CAPACITY),
            Overflow::DropOldest | Overflow::DropNewest => 1,
        };
        let (taken, in_hand) = state.entries.move_to(&mut run.entries, most);
        let freed = state.in_run + in_hand;
        state.load -= freed;
        (run.weight, state.in_run) = (taken, taken - in_hand);
        self.left_of_run.store(taken, Relaxed);

        let outcome = if run.entries.is_empty() {
            Err(state.nothing_ready(waiter))
        } else {
            Ok(())
        };
        let woken = freed.min(state.senders.0.len());
        let senders: Vec<_> = state.senders.0.drain(..woken).collect();
        unlock_and_notify(state, senders);
        outcome
    }

    /// Notes that the receiver has passed on an item of its run.
    #[inline(always)]
    pub fn handed_on(&self, weight: u32) {
        self.left_of_run
            .store(self.left_of_run.load(Relaxed) - weight as usize, Relaxed);
    }

    /// Forgets a waiter that gives up. It may have used up a wake-up, so the next in line gets one.
    pub fn withdraw(&self, waiter: &Arc<Signal>) {
        let mut state = self.state.lock();
        state.senders.remove(waiter);
        state.receivers.remove(waiter);
        let mut next = [None, None];
        if !state.entries.is_empty() {
            next[0] = state.receivers.0.pop_front();
        }
        if state.has_room(1) {
            next[1] = state.senders.0.pop_front();
        }
        unlock_and_notify(state, next.into_iter().flatten());
    }

    /// Refuses further sends. What is queued can still be received.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        let mut waiters = std::mem::take(&mut state.senders.0);
        waiters.append(&mut state.receivers.0);
        unlock_and_notify(state, waiters);
    }

    /// Closes the channel and drops what is queued: nobody will receive it.
    pub fn discard(&self) {
        self.close();
        let entries = std::mem::take(&mut self.state.lock().entries);
        drop(entries);
    }

    /// Finds room for a sender whose receiver is waiting elsewhere: what that has used of its
    /// run, or else a larger capacity. Returns `false` if there is neither.
    pub fn widen(&self) -> bool {
        let mut state = self.state.lock();
        let used = state.in_run.saturating_sub(self.left_of_run.load(Relaxed));
        state.in_run -= used;
        state.load -= used;
        let widened = used > 0 || state.capacity.widen();
        if widened {
            let senders = std::mem::take(&mut state.senders.0);
            unlock_and_notify(state, senders);
        }
        widened
    }

    pub fn capacity(&self) -> usize {
        self.state.lock().capacity.get()
    }

    /// The weight that counts against the capacity.
    pub fn load(&self) -> usize {
        self.state.lock().load
    }

    pub fn dropped(&self) -> u64 {
        self.state.lock().dropped
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// Shows each queued item to a garbage collector. `visit` runs under the lock.
    pub fn visit<E>(&self, visit: impl FnMut(&T) -> Result<(), E>) -> Result<(), E> {
        self.state.lock().entries.items().try_for_each(visit)
    }
}

#[inline(always)]
fn unlock_and_notify<T>(
    state: impl DerefMut<Target = State<T>>,
    waiters: impl IntoIterator<Item = Arc<Signal>>,
) {
    drop(state);
    for waiter in waiters {
        waiter.notify();
    }
}
