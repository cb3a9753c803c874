//! The interface between a rule and the drivers that run it.
//!
//! An operator is a state machine that never blocks, awaits, reads a clock or calls user code.
//! It asks for those through a [`Step`], and gets the answer as an [`Event`]. So it is written
//! once for threads and tasks, and is tested without either.
//!
//! A driver calls [`Operator::next`] until it gets `Wait`, and only then hands over more input.
//! It passes each marker on by itself, at the first `Wait` after the operator accepted it.
//!
//! Enums that carry every item have a whole word for their tag. Packed beside small fields, they
//! are copied in overlapping pieces, which stalls the processor.

use std::time::Instant;

use crate::marker::Marker;
use crate::watermark::Time;

/// Pairs a reply with its call, for an operator that has several in flight.
pub type Ticket = u64;

/// The inputs that an operator will take from next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ports {
    All,
    Only(usize),
}

impl Ports {
    #[inline]
    pub fn contains(self, port: usize) -> bool {
        self == Self::All || self == Self::Only(port)
    }
}

/// Foreign code that an operator wants run on a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// The operator's function of this index. Answered with `Value`.
    Apply(usize),
    /// The same, with the two parts of a pair as its arguments.
    Spread(usize),
    /// The same, as a predicate. Answered with `Truth`.
    Test(usize),
    /// Starts iterating the value. Answered with `Value`: the iterator.
    Iterate,
    /// Advances an iterator. Answered with `Value` or `Exhausted`.
    Advance,
}

#[derive(Debug, PartialEq, Eq)]
#[repr(usize)]
pub enum Reply<T> {
    Value(T),
    Truth(bool),
    Exhausted,
    /// The call raised this error.
    Failed(T),
}

#[derive(Debug, PartialEq, Eq)]
#[repr(usize)]
pub enum Event<T> {
    Item(T),
    Marker(Marker),
    /// The port has no more items.
    End,
    /// Answers `Clock`, or says that the deadline of a `Wait` has come.
    Time(Instant),
    Reply(Ticket, Reply<T>),
}

#[derive(Debug, PartialEq, Eq)]
#[repr(usize)]
pub enum Step<T> {
    /// Sends an item out of a port.
    Emit(usize, T),
    /// Sends a marker of its own.
    Mark(Marker),
    Call(Ticket, Hook, T),
    /// Hands an item that cannot be processed to the node's error handling. If that retries it,
    /// it is the next `Item`.
    Reject {
        item: T,
        error: T,
        /// Some of its outputs have left, and a retry would repeat them.
        has_emitted: bool,
    },
    /// Fails the run, whatever the node's error handling.
    Fail(T),
    /// Asks for the time.
    Clock,
    /// Needs an event. Asking again without one gives the same answer.
    Wait {
        ports: Ports,
        until: Option<Instant>,
    },
    /// Will emit nothing more. Input that has not ended is stopped.
    Done,
}

impl<T> Step<T> {
    /// Waits for any input, for as long as it takes, or is done if there will be none.
    #[inline]
    pub fn wait_unless(ended: bool) -> Self {
        if ended {
            return Self::Done;
        }
        Self::Wait {
            ports: Ports::All,
            until: None,
        }
    }
}

pub trait Operator<T> {
    /// Its output is one new origin, so the markers about its input's are not passed on.
    const STARTS_ORIGIN: bool = false;

    fn accept(&mut self, port: usize, event: Event<T>);

    /// One step at a time, so that output is bounded however much an input expands.
    fn next(&mut self) -> Step<T>;

    /// Every value that the operator owns, each once, for the garbage collector.
    fn held<'a>(&'a self) -> impl Iterator<Item = &'a T>
    where
        T: 'a;

    /// How far event time has got, if it goes by that.
    fn watermark(&self) -> Option<Time> {
        None
    }

    /// Gives up an unfinished iterator, so that the driver can close it.
    fn take_iterator(&mut self) -> Option<T> {
        None
    }
}
