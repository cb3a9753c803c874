//! The receiving end of a stage: its channels, read as one stream.
//!
//! Channels take turns, a run or a few each. Their origins are renamed, so one partition that arrives
//! by two paths is two origins. A barrier passes once it has arrived on every open channel.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use crate::capacity::{LIMIT, Work};
use crate::channel::{Channel, ReceiveError, Run, State};
use crate::marker::{Barrier, Marker, Origin, by_way_of};
use crate::operator::Ports;
use crate::signal::Signal;
use crate::sync::Lock;

/// A lane with runs this long may have several in one turn.
const LONG_RUN: usize = 256;

#[derive(Debug, PartialEq, Eq)]
#[repr(usize)]
pub enum Polled<T> {
    /// An item from [`Inputs::port`].
    Item(T),
    Marker(Marker),
    /// Every channel of [`Inputs::port`] has ended. It is repeated while nothing else is wanted.
    End,
    /// The signal will be notified when one of [`Inputs::awaited`] has more.
    Pending,
}

#[derive(PartialEq, Eq)]
enum Status {
    Flowing,
    AtBarrier(Barrier),
    Ended,
}

struct Lane<C, T> {
    channel: C,
    port: usize,
    status: Status,
    run: Run<T>,
    run_taken_at: Option<Instant>,
    /// What its last run took, not counting the other lanes' turns since.
    work: Option<Work>,
    /// The open origins, by their names in this stream.
    origins: BTreeSet<Origin>,
    origin: Origin,
}

impl<C: Deref<Target = Channel<T, L>>, T, L: Lock<State<T>>> Lane<C, T> {
    fn is_wanted(&self, ports: Ports) -> bool {
        self.status == Status::Flowing && ports.contains(self.port)
    }

    #[inline(always)]
    fn next_item(&mut self) -> Option<T> {
        let (item, weight) = self.run.entries.pop_item()?;
        self.channel.handed_on(weight);
        Some(item)
    }

    /// Gives the weight of its run, if that has just been used up.
    fn finish_run(&mut self) -> usize {
        let Some(taken_at) = self.run_taken_at.take_if(|_| self.run.entries.is_empty()) else {
            return 0;
        };
        let (weight, time) = (self.run.weight, taken_at.elapsed());
        self.work = Some(Work { weight, time });
        weight
    }

    fn refill(&mut self, signal: &Arc<Signal>) -> Result<(), ReceiveError> {
        self.channel
            .receive_run(&mut self.run, self.work.take(), Some(signal))?;
        self.run_taken_at = Some(Instant::now());
        Ok(())
    }
}

pub struct Inputs<C, T> {
    lanes: Vec<Lane<C, T>>,
    current: usize,
    /// The weight of the long runs that have been taken in a row.
    turn: usize,
    /// Set while the current run's items can go to these ports without any other check.
    flowing_to: Option<Ports>,
    markers: VecDeque<Marker>,
    /// Ports whose end is still to be reported.
    ended: VecDeque<usize>,
    port: usize,
    origin: Origin,
}

impl<C: Deref<Target = Channel<T, L>>, T, L: Lock<State<T>>> Inputs<C, T> {
    /// Takes each channel with the port that it feeds.
    pub fn new(channels: impl IntoIterator<Item = (C, usize)>) -> Self {
        let lane = |((channel, port), origin)| Lane {
            channel,
            port,
            status: Status::Flowing,
            run: Run::default(),
            run_taken_at: None,
            work: None,
            origins: BTreeSet::from([origin]),
            origin,
        };
        let lanes: Vec<_> = channels.into_iter().zip(0..).map(lane).collect();
        Self {
            markers: (1..lanes.len() as Origin).map(Marker::Open).collect(),
            lanes,
            current: 0,
            turn: 0,
            flowing_to: None,
            ended: VecDeque::new(),
            port: 0,
            origin: 0,
        }
    }

    /// The port of the last item or end.
    #[inline]
    pub fn port(&self) -> usize {
        self.port
    }

    #[inline(always)]
    pub fn poll(&mut self, ports: Ports, signal: &Arc<Signal>) -> Polled<T> {
        if self.flowing_to == Some(ports)
            && let Some(item) = self.lanes[self.current].next_item()
        {
            return Polled::Item(item);
        }
        self.poll_between_runs(ports, signal)
    }

    fn next_of_run(&mut self, ports: Ports) -> Option<T> {
        let lane = self.lanes.get_mut(self.current)?;
        if !lane.is_wanted(ports) || lane.origin != self.origin {
            return None;
        }
        let item = lane.next_item()?;
        (self.port, self.flowing_to) = (lane.port, Some(ports));
        Some(item)
    }

    #[inline(never)]
    fn poll_between_runs(&mut self, ports: Ports, signal: &Arc<Signal>) -> Polled<T> {
        self.flowing_to = None;
        loop {
            let ports = self.readable(ports);
            if let Some(marker) = self.markers.pop_front() {
                return Polled::Marker(marker);
            }
            if let Some(port) = self.ended.pop_front() {
                self.port = port;
                return Polled::End;
            }
            if let Some(item) = self.next_of_run(ports) {
                return Polled::Item(item);
            }
            if !self.take_marker(ports) && !self.find_run(ports, signal) {
                let has_ended =
                    |lane: &Lane<C, T>| lane.status == Status::Ended || !ports.contains(lane.port);
                if !self.lanes.iter().all(has_ended) {
                    return Polled::Pending;
                }
                if let Ports::Only(port) = ports {
                    self.port = port;
                }
                return Polled::End;
            }
        }
    }

    /// Once the wanted ports are at a barrier, the others must be read up to it.
    fn readable(&self, ports: Ports) -> Ports {
        let is_held = |lane: &Lane<C, T>| matches!(lane.status, Status::AtBarrier(_));
        let is_stuck = ports != Ports::All
            && self.lanes.iter().any(is_held)
            && !self.lanes.iter().any(|lane| lane.is_wanted(ports));
        if is_stuck { Ports::All } else { ports }
    }

    /// Deals with whatever stands between the current run and its next item.
    fn take_marker(&mut self, ports: Ports) -> bool {
        // A lone input changes no name, so where the stages are cut makes no difference.
        let (input, is_alone) = (self.current, self.lanes.len() == 1);
        let ours = |theirs| match is_alone {
            true => theirs,
            false => by_way_of(input, theirs),
        };
        let Some(lane) = self.lanes.get_mut(self.current) else {
            return false;
        };
        if !lane.is_wanted(ports) || lane.run.entries.is_empty() {
            return false;
        }
        let marker = match lane.run.entries.next_marker() {
            None | Some(Marker::Shown(_)) if lane.origin != self.origin => {
                self.origin = lane.origin;
                self.markers.push_back(Marker::From(lane.origin));
                return true;
            }
            Some(marker) => marker,
            None => return false,
        };
        lane.run.entries.next();
        match marker {
            Marker::Open(theirs) => {
                lane.origins.insert(ours(theirs));
                self.markers.push_back(Marker::Open(ours(theirs)));
            }
            Marker::From(theirs) => lane.origin = ours(theirs),
            Marker::Close(theirs) => {
                let open = lane.origins.take(&ours(theirs));
                self.markers.extend(open.map(Marker::Close));
            }
            Marker::Hold | Marker::Shown(_) => self.markers.push_back(marker),
            Marker::Barrier(barrier) => {
                lane.status = Status::AtBarrier(barrier);
                if !self.release_barrier() {
                    self.markers.push_back(Marker::Hold);
                }
            }
        }
        true
    }

    /// Moves on to the next channel that has something, which may be its end.
    fn find_run(&mut self, ports: Ports, signal: &Arc<Signal>) -> bool {
        let Some(last) = self.lanes.get_mut(self.current) else {
            return false;
        };
        let weight = last.finish_run();
        self.turn += weight;
        // Or each of many quick senders would be woken to fill a quarter of its queue.
        let stays = weight >= LONG_RUN && self.turn < LIMIT;
        self.turn *= usize::from(stays);
        let first = self.current + usize::from(!stays);
        for index in first..first + self.lanes.len() {
            self.current = index % self.lanes.len();
            let lane = &mut self.lanes[self.current];
            if !lane.is_wanted(ports) {
                continue;
            }
            if !lane.run.entries.is_empty() {
                return true;
            }
            match lane.refill(signal) {
                Ok(()) => return true,
                Err(ReceiveError::Empty) => {}
                Err(ReceiveError::Closed) => {
                    self.end_current();
                    return true;
                }
            }
        }
        false
    }

    fn end_current(&mut self) {
        let lane = &mut self.lanes[self.current];
        lane.status = Status::Ended;
        let origins = std::mem::take(&mut lane.origins);
        self.markers.extend(origins.into_iter().map(Marker::Close));
        let port = lane.port;
        let is_open = |lane: &Lane<C, T>| lane.port == port && lane.status != Status::Ended;
        if !self.lanes.iter().any(is_open) {
            self.ended.push_back(port);
        }
        self.release_barrier();
    }

    /// Returns `false` while an input is still to reach it.
    fn release_barrier(&mut self) -> bool {
        if self.lanes.iter().any(|lane| lane.status == Status::Flowing) {
            return false;
        }
        let mut released = None;
        for lane in &mut self.lanes {
            if let Status::AtBarrier(barrier) = lane.status {
                released = Some(Marker::Barrier(barrier));
                lane.status = Status::Flowing;
            }
        }
        self.markers.extend(released);
        true
    }

    /// The channels that a pending poll waits for.
    pub fn awaited(&self, ports: Ports) -> impl Iterator<Item = &C> {
        let ports = self.readable(ports);
        let wanted = self.lanes.iter().filter(move |lane| lane.is_wanted(ports));
        wanted.map(|lane| &lane.channel)
    }

    pub fn channels(&self) -> impl Iterator<Item = &C> {
        self.lanes.iter().map(|lane| &lane.channel)
    }

    /// The items taken from their channels and not yet handed on.
    pub fn held(&self) -> impl Iterator<Item = &T> {
        self.lanes.iter().flat_map(|lane| lane.run.entries.items())
    }
}
