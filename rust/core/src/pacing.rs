//! Keeps one input of a timed join from running far ahead of the other.
//!
//! Read in equal numbers, a sparse input gets ever further ahead of a dense one, and all its rows
//! must be held. So after a lead of some items only the other is read. That one may be quiet, or
//! be waiting for the leader to be read, so each silence doubles the lead that is allowed.

use crate::operator::Ports;
use crate::watermark::{EARLIEST, Time};

pub const LEAST_LEAD: usize = 4096;

pub struct Pacing {
    /// Rows this far apart can still match, so neither leads.
    reach: Time,
    newest: [Time; 2],
    leader: Option<usize>,
    allowed: usize,
    left: usize,
    has_heard: bool,
}

impl Pacing {
    pub fn new(reach: Time) -> Self {
        Self {
            reach,
            newest: [EARLIEST; 2],
            leader: None,
            allowed: LEAST_LEAD,
            left: LEAST_LEAD,
            has_heard: false,
        }
    }

    #[inline]
    pub fn observe(&mut self, port: usize, time: Time) {
        self.newest[port] = self.newest[port].max(time);
        let leads =
            |port: &usize| self.newest[*port].saturating_sub(self.reach) > self.newest[1 - port];
        let leader = (0..2).find(leads);
        if leader != std::mem::replace(&mut self.leader, leader) {
            if self.left == 0 {
                self.allowed = LEAST_LEAD.max(self.allowed - self.allowed / 8);
            }
            self.left = self.allowed;
        } else if leader == Some(port) {
            self.left = self.left.saturating_sub(1);
        }
        self.has_heard = leader != Some(port);
    }

    #[inline]
    pub fn ports(&self) -> Ports {
        match self.leader {
            Some(leader) if self.left == 0 => Ports::Only(1 - leader),
            _ => Ports::All,
        }
    }

    /// Call it now and then while `ports` is not `All`.
    pub fn check_for_silence(&mut self) {
        if !std::mem::take(&mut self.has_heard) {
            self.allowed = self.allowed.saturating_mul(2);
            self.left = self.allowed;
        }
    }
}
