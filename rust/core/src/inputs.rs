//! The receiving end of a stage: its channels, read as one stream.
//!
//! Channels take turns, a run each. Their origins are renumbered, so one partition that arrives
//! by two paths is two origins. A barrier passes once it has arrived on every open channel.

use std::collections::{HashMap, VecDeque};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use crate::capacity::Work;
use crate::channel::{self, Channel, Entry, ReceiveError, Run, State};
use crate::marker::{Marker, Origin};
use crate::operator::Ports;
use crate::signal::Signal;
use crate::sync::Lock;

#[derive(Debug, PartialEq, Eq)]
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
    AtBarrier(u32),
    Ended,
}

struct Lane<C, T> {
    channel: C,
    port: usize,
    status: Status,
    run: Run<T>,
    run_taken_at: Option<Instant>,
    /// The open origins, from the sender's numbers to this stream's.
    origins: HashMap<Origin, Origin>,
    origin: Origin,
}

impl<C: Deref<Target = Channel<T, L>>, T, L: Lock<State<T>>> Lane<C, T> {
    fn is_wanted(&self, ports: Ports) -> bool {
        self.status == Status::Flowing && ports.contains(self.port)
    }

    #[inline(always)]
    fn next_item(&mut self) -> Option<T> {
        match self.run.entries.pop_front()? {
            Entry::Item { item, weight } => {
                self.channel.handed_on(weight);
                Some(item)
            }
            marker => {
                self.run.entries.push_front(marker);
                None
            }
        }
    }

    fn refill(&mut self, signal: &Arc<Signal>) -> Result<(), ReceiveError> {
        let work = self.run_taken_at.take().map(|taken_at| Work {
            weight: self.run.weight,
            time: taken_at.elapsed(),
        });
        self.channel
            .receive_run(&mut self.run, work, Some(signal))?;
        self.run_taken_at = Some(Instant::now());
        Ok(())
    }
}

pub struct Inputs<C, T> {
    lanes: Vec<Lane<C, T>>,
    current: usize,
    /// Set while the current run's items can go to these ports without any other check.
    flowing_to: Option<Ports>,
    markers: VecDeque<Marker>,
    /// Ports whose end is still to be reported.
    ended: VecDeque<usize>,
    port: usize,
    origin: Origin,
    origins_opened: Origin,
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
            origins: HashMap::from([(0, origin)]),
            origin,
        };
        let lanes: Vec<_> = channels.into_iter().zip(0..).map(lane).collect();
        let origins_opened = lanes.len() as Origin;
        Self {
            lanes,
            current: 0,
            flowing_to: None,
            markers: (1..origins_opened).map(Marker::Open).collect(),
            ended: VecDeque::new(),
            port: 0,
            origin: 0,
            origins_opened,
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

    /// Deals with whatever stands between the current run and its next item.
    fn take_marker(&mut self, ports: Ports) -> bool {
        let Some(lane) = self.lanes.get_mut(self.current) else {
            return false;
        };
        let marker = match lane.run.entries.front() {
            Some(Entry::Marker(marker)) if lane.is_wanted(ports) => *marker,
            Some(Entry::Item { .. }) if lane.is_wanted(ports) => {
                self.origin = lane.origin;
                self.markers.push_back(Marker::From(lane.origin));
                return true;
            }
            _ => return false,
        };
        lane.run.entries.pop_front();
        match marker {
            Marker::Open(theirs) => {
                lane.origins.insert(theirs, self.origins_opened);
                self.markers.push_back(Marker::Open(self.origins_opened));
                self.origins_opened += 1;
            }
            Marker::From(theirs) => {
                lane.origin = *lane.origins.get(&theirs).unwrap_or(&lane.origin)
            }
            Marker::Close(theirs) => {
                let ours = lane.origins.remove(&theirs);
                self.markers.extend(ours.map(Marker::Close));
            }
            Marker::Barrier(id) => {
                lane.status = Status::AtBarrier(id);
                self.release_barrier();
            }
        }
        true
    }

    /// Moves on to the next channel that has something, which may be its end.
    fn find_run(&mut self, ports: Ports, signal: &Arc<Signal>) -> bool {
        for _ in 0..self.lanes.len() {
            self.current = (self.current + 1) % self.lanes.len();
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
        let mut origins: Vec<_> = lane.origins.drain().map(|(_, ours)| ours).collect();
        origins.sort_unstable();
        self.markers.extend(origins.into_iter().map(Marker::Close));
        let port = lane.port;
        let is_open = |lane: &Lane<C, T>| lane.port == port && lane.status != Status::Ended;
        if !self.lanes.iter().any(is_open) {
            self.ended.push_back(port);
        }
        self.release_barrier();
    }

    fn release_barrier(&mut self) {
        if self.lanes.iter().any(|lane| lane.status == Status::Flowing) {
            return;
        }
        let mut barrier = None;
        for lane in &mut self.lanes {
            if let Status::AtBarrier(id) = lane.status {
                barrier = Some(Marker::Barrier(id));
                lane.status = Status::Flowing;
            }
        }
        self.markers.extend(barrier);
    }

    /// The channels that a pending poll waits for.
    pub fn awaited(&self, ports: Ports) -> impl Iterator<Item = &C> {
        let wanted = self.lanes.iter().filter(move |lane| lane.is_wanted(ports));
        wanted.map(|lane| &lane.channel)
    }

    pub fn channels(&self) -> impl Iterator<Item = &C> {
        self.lanes.iter().map(|lane| &lane.channel)
    }

    /// The items taken from their channels and not yet handed on.
    pub fn held(&self) -> impl Iterator<Item = &T> {
        let runs = self.lanes.iter().map(|lane| &lane.run.entries);
        runs.flat_map(channel::items)
    }
}
