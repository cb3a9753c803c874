//! Which workers exist, what each holds, and which to wake.

use std::collections::VecDeque;
use std::sync::Arc;

use hashbrown::HashMap;
use npipeline_core::signal::Signal;
use npipeline_core::window::Ticket;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    /// It is starting up, which may take long, so nothing is left for it.
    Away,
    Idle,
    /// It will come for an item.
    Woken,
    Busy,
}

struct Worker {
    signal: Arc<Signal>,
    status: Status,
    /// Its items. It is at work on the first.
    tickets: VecDeque<Ticket>,
}

#[derive(Default)]
pub struct Roster {
    pub most: usize,
    workers: Vec<Worker>,
    /// The last to go idle is the first to be woken, so a light load keeps to few workers.
    idle: Vec<usize>,
    /// Workers that are counted on, and that the stage has yet to start.
    to_start: VecDeque<usize>,
    stalled: HashMap<Ticket, usize>,
    woken: usize,
    busy: usize,
}

impl Roster {
    pub fn new(most: usize, starts_all: bool) -> Self {
        let mut roster = Self {
            most,
            ..Self::default()
        };
        while starts_all && roster.workers.len() < most {
            roster.hire();
        }
        roster
    }

    fn hire(&mut self) -> usize {
        self.to_start.push_back(self.workers.len());
        self.workers.push(Worker {
            signal: Arc::default(),
            status: Status::Away,
            tickets: VecDeque::new(),
        });
        self.workers.len() - 1
    }

    pub fn next_to_start(&mut self) -> Option<(usize, Arc<Signal>)> {
        let worker = self.to_start.pop_front()?;
        Some((worker, Arc::clone(&self.workers[worker].signal)))
    }

    #[inline]
    fn set(&mut self, worker: usize, status: Status) {
        match std::mem::replace(&mut self.workers[worker].status, status) {
            Status::Idle if self.idle.last() == Some(&worker) => drop(self.idle.pop()),
            Status::Idle => self.idle.retain(|other| *other != worker),
            Status::Woken => self.woken -= 1,
            Status::Busy => self.busy -= 1,
            Status::Away => {}
        }
        match status {
            Status::Idle => self.idle.push(worker),
            Status::Woken => self.woken += 1,
            Status::Busy => self.busy += 1,
            Status::Away => {}
        }
    }

    #[inline]
    pub fn tickets(&mut self, worker: usize) -> &mut VecDeque<Ticket> {
        &mut self.workers[worker].tickets
    }

    #[inline]
    pub fn assign(&mut self, worker: usize, ticket: Ticket) {
        self.tickets(worker).push_back(ticket);
        if self.workers[worker].status != Status::Busy {
            self.set(worker, Status::Busy);
        }
    }

    pub fn rest(&mut self, worker: usize) {
        self.workers[worker].signal.clear();
        self.set(worker, Status::Idle);
    }

    pub fn wake(&mut self, worker: usize) {
        self.set(worker, Status::Woken);
        self.nudge(worker);
    }

    /// Makes a busy worker's next sleep end at once.
    pub fn nudge(&self, worker: usize) {
        self.workers[worker].signal.notify();
    }

    pub fn stall(&mut self, worker: usize, ticket: Ticket) {
        self.workers[worker].signal.clear();
        self.stalled.insert(ticket, worker);
    }

    pub fn resume(&mut self, ticket: Ticket) {
        if let Some(worker) = self.stalled.remove(&ticket) {
            self.nudge(worker);
        }
    }

    /// Finds workers for `ready` items. Returns `true` if the stage has one to start.
    ///
    /// No more are woken than are busy. So slow calls double the workers until there are enough,
    /// while quick ones, which one worker gets through alone, do not wake a crowd.
    #[inline]
    pub fn staff(&mut self, ready: usize) -> bool {
        let mut has_hired = false;
        while self.woken < ready.min(self.busy.max(1)) {
            let worker = match self.idle.last() {
                Some(worker) => *worker,
                None if self.workers.len() < self.most => {
                    has_hired = true;
                    self.hire()
                }
                None => break,
            };
            self.wake(worker);
        }
        has_hired
    }

    /// Whether any worker can go on without help from another stage.
    pub fn is_working(&self) -> bool {
        self.woken + self.busy > self.stalled.len()
    }

    /// How many more could be at work.
    pub fn spare(&self) -> usize {
        let working = (self.woken + self.busy).saturating_sub(self.stalled.len());
        self.most - working
    }

    pub fn is_idle(&self, worker: usize) -> bool {
        self.workers[worker].status == Status::Idle
    }

    pub fn has_free_worker(&self) -> bool {
        self.busy < self.workers.len()
    }

    pub fn wake_all(&self) {
        self.workers.iter().for_each(|each| each.signal.notify());
    }
}
