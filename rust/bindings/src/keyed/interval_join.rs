//! A join of rows whose times are close. A match goes out at once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use npipeline_core::operator::Step;
use npipeline_core::timeline::Timeline;
use npipeline_core::watermark::{EARLIEST, NEVER, Time};
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use super::grouping::Collector;
use super::pairs::{Pairs, can_match};
use super::table::Table;
use super::{Arrival, Progress, Refusal, Rule, Stateful};
use crate::object::{Object, Traversal, visit_all};
use crate::stateful::{Loading, Saving};

/// Its time, the item, and whether it has matched.
type Row = (Time, Object, bool);

pub struct IntervalJoin {
    pairs: Pairs,
    within: Time,
    /// The rows of each side, in order of time.
    keys: Table<[Timeline<Row>; 2]>,
    /// The time, slot and side of every row.
    agenda: BinaryHeap<Reverse<(Time, usize, usize)>>,
    /// An item before this might have matched a row that is gone.
    released_until: Time,
}

impl IntervalJoin {
    pub fn new(pairs: Pairs, within: Time) -> Self {
        Self {
            pairs,
            within,
            keys: Table::default(),
            agenda: BinaryHeap::new(),
            released_until: EARLIEST,
        }
    }

    fn keep(&mut self, slot: usize, side: usize, row: Row) {
        let rows = &mut self.keys.value(slot)[side];
        self.agenda.push(Reverse((row.0, slot, side)));
        rows.insert(rows.seek(|other| other.0 <= row.0), row);
    }

    fn release_oldest(&mut self) -> Option<()> {
        let due = self.due();
        let Reverse((_, slot, side)) = self.agenda.pop()?;
        let sides = self.keys.value(slot);
        let (_, item, is_matched) = sides[side].pop_front()?;
        if sides.iter().all(|rows| rows.front().is_none()) {
            self.keys.remove(slot);
        }
        if !is_matched {
            self.pairs.unmatched(side, item);
        }
        self.released_until = due;
        Some(())
    }
}

impl Rule for IntervalJoin {
    #[inline]
    fn add(&mut self, arrival: Arrival<'_>) -> Result<(), Refusal> {
        let Arrival {
            port, item, time, ..
        } = arrival;
        if time < arrival.own_watermark.max(self.released_until) {
            return Err(Refusal::Late);
        }
        // One that cannot match waits its turn all the same, to leave in order of time.
        let can_match = can_match(&arrival.key.object);
        let slot = match self.keys.find(&arrival.key)? {
            Some(slot) => slot,
            None => self.keys.insert(arrival.key, Default::default()),
        };
        let (others, mut is_matched) = (&mut self.keys.value(slot)[1 - port], false);
        let mut place = others.seek(|other| other.0 < time - self.within);
        while let Some(other) = others.get_mut(place)
            && can_match
            && other.0 <= time + self.within
        {
            (is_matched, other.2) = (true, true);
            self.pairs.matched(port, item, &other.1);
            place = others.after(place);
        }
        self.keep(slot, port, (time, item.clone(), is_matched));
        Ok(())
    }

    #[inline]
    fn next(&mut self, progress: Progress) -> Option<Step<Object>> {
        let mut step = self.pairs.next();
        while step.is_none() && self.due() <= progress.watermark {
            self.release_oldest()?;
            step = self.pairs.next();
        }
        step
    }

    #[inline]
    fn due(&self) -> Time {
        let oldest = self.agenda.peek();
        oldest.map_or(NEVER, |Reverse((time, ..))| time + self.within + 1)
    }
}

impl Stateful for IntervalJoin {
    fn snapshot(&self, saving: &mut Saving<'_>) -> PyResult<()> {
        saving.put(self.released_until)?;
        self.keys.save(saving, |sides, saving| {
            for rows in sides {
                saving.put(rows.iter().count())?;
                for (time, item, is_matched) in rows.iter() {
                    saving.put(*time)?;
                    saving.put(item.clone())?;
                    saving.put(*is_matched)?;
                }
            }
            Ok(())
        })
    }

    fn restore(&mut self, saved: &mut Loading<'_>) -> PyResult<()> {
        self.released_until = saved.take()?;
        self.keys = Table::load(saved, |slot, saved| {
            let mut rows_of = |side| {
                saved.take_all(|saved| {
                    let row: Row = (saved.take()?, saved.take()?, saved.take()?);
                    self.agenda.push(Reverse((row.0, slot, side)));
                    Ok(row)
                })
            };
            Ok([rows_of(0)?, rows_of(1)?])
        })?;
        Ok(())
    }

    fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        self.pairs.visit(visit)?;
        self.keys.visit(visit, |sides| {
            visit_all(
                sides.iter().flat_map(Timeline::iter).map(|row| &row.1),
                visit,
            )
        })
    }
}
