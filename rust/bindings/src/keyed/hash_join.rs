//! A join without time. A match goes out at once, and a row is kept until the other input ends.

use npipeline_core::operator::Step;
use npipeline_core::watermark::{NEVER, Time};
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use super::grouping::Collector;
use super::pairs::{Pairs, Sides, can_match};
use super::table::Table;
use super::{Arrival, Progress, Refusal, Rule, Stateful};
use crate::object::{Object, Traversal};
use crate::stateful::{Loading, Saving};

#[derive(Default)]
struct Rows {
    sides: Sides,
    /// Whether both sides have had the key.
    is_matched: bool,
}

pub struct HashJoin {
    pairs: Pairs,
    keys: Table<Rows>,
    ended: [bool; 2],
    /// The side whose rows are being let go, and the next slot.
    sweep: Option<(usize, usize)>,
}

impl HashJoin {
    pub fn new(pairs: Pairs) -> Self {
        Self {
            pairs,
            keys: Table::default(),
            ended: [false; 2],
            sweep: None,
        }
    }

    #[cold]
    fn sweep_on(&mut self, side: usize, first: usize) -> Option<Step<Object>> {
        if let Some(step) = self.pairs.next() {
            return Some(step);
        }
        self.sweep = None;
        for slot in first..self.keys.extent() {
            let Some(rows) = self.keys.get_mut(slot) else {
                continue;
            };
            let released = std::mem::take(&mut rows.sides[side]);
            let (is_matched, is_needed) = (rows.is_matched, !rows.sides[1 - side].is_empty());
            // At the end the whole table goes, which is quicker.
            if !is_needed && self.ended.contains(&false) {
                self.keys.remove(slot);
            }
            for row in released.into_iter().filter(|_| !is_matched) {
                self.pairs.unmatched(side, row);
            }
            if let Some(step) = self.pairs.next() {
                self.sweep = Some((side, slot + 1));
                return Some(step);
            }
        }
        None
    }
}

impl Rule for HashJoin {
    #[inline(always)]
    fn add(&mut self, arrival: Arrival<'_>) -> Result<(), Refusal> {
        let Arrival {
            port, item, key, ..
        } = arrival;
        let can_match = can_match(&key.object);
        let is_kept = can_match && !self.ended[1 - port];
        let slot = match can_match
            .then(|| self.keys.find(&key))
            .transpose()?
            .flatten()
        {
            Some(slot) => slot,
            None if is_kept => self.keys.insert(key, Rows::default()),
            None => {
                self.pairs.unmatched(port, item.clone());
                return Ok(());
            }
        };
        let rows = self.keys.value(slot);
        for other in &rows.sides[1 - port] {
            rows.is_matched = true;
            self.pairs.matched(port, item, other);
        }
        if is_kept {
            rows.sides[port].push(item.clone());
        }
        Ok(())
    }

    #[inline(always)]
    fn next(&mut self, _: Progress) -> Option<Step<Object>> {
        match self.sweep {
            Some((side, slot)) => self.sweep_on(side, slot),
            None => self.pairs.next(),
        }
    }

    fn due(&self) -> Time {
        NEVER
    }

    fn end(&mut self, port: usize) {
        self.ended[port] = true;
        self.sweep = Some((1 - port, 0));
    }
}

impl Stateful for HashJoin {
    fn snapshot(&self, saving: &mut Saving<'_>) -> PyResult<()> {
        saving.put(self.ended)?;
        self.keys.save(saving, |rows, saving| {
            self.pairs.save(&rows.sides, saving)?;
            saving.put(rows.is_matched)
        })
    }

    fn restore(&mut self, saved: &mut Loading<'_>) -> PyResult<()> {
        self.ended = saved.take()?;
        self.keys = Table::load(saved, |_, saved| {
            let (sides, is_matched) = (self.pairs.load(saved)?, saved.take()?);
            Ok(Rows { sides, is_matched })
        })?;
        Ok(())
    }

    fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        self.pairs.visit(visit)?;
        self.keys
            .visit(visit, |rows| Pairs::visit_group(&rows.sides, visit))
    }
}
