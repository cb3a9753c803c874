//! Where tumbling and sliding windows lie. Each is a whole number of panes.

use std::collections::HashMap;

use npipeline_core::watermark::Time;
use pyo3::prelude::*;

use super::to_object;
use crate::call::call;
use crate::object::Object;

const MOST_REMEMBERED: usize = 4096;

#[derive(FromPyObject)]
pub struct Grid {
    pane: Time,
    /// In panes.
    pub size: i64,
    pub step: i64,
    offset: Time,
    /// Gives the instant of a time on a local clock, if panes follow one.
    pub instant_of: Option<Object>,
    #[pyo3(default)]
    known_starts: HashMap<i64, Time>,
}

impl Grid {
    pub fn start_of_pane(&mut self, pane: i64) -> PyResult<Time> {
        let wall = pane * self.pane + self.offset;
        let Some(instant_of) = &self.instant_of else {
            return Ok(wall);
        };
        if let Some(start) = self.known_starts.get(&pane) {
            return Ok(*start);
        }
        let start = call(instant_of, &[to_object(wall, instant_of.py())?])?;
        let start = start.bind().extract()?;
        if self.known_starts.len() >= MOST_REMEMBERED {
            self.known_starts.clear();
        }
        self.known_starts.insert(pane, start);
        Ok(start)
    }

    pub fn pane_at(&mut self, time: Time) -> PyResult<i64> {
        let mut pane = (time - self.offset).div_euclid(self.pane);
        // A local clock is some hours off, and its panes are not all of one length.
        pane += (time - self.start_of_pane(pane)?).div_euclid(self.pane);
        while self.start_of_pane(pane)? > time {
            pane -= 1;
        }
        while self.start_of_pane(pane + 1)? <= time {
            pane += 1;
        }
        Ok(pane)
    }

    pub fn windows_of(&self, pane: i64) -> std::ops::RangeInclusive<i64> {
        (pane - self.size).div_euclid(self.step) + 1..=pane.div_euclid(self.step)
    }

    pub fn start(&mut self, window: i64) -> PyResult<Time> {
        self.start_of_pane(window * self.step)
    }

    pub fn end(&mut self, window: i64) -> PyResult<Time> {
        self.start_of_pane(window * self.step + self.size)
    }
}
