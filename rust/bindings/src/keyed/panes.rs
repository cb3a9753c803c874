//! Groups by tumbling or sliding windows, or with no window at all.
//!
//! Where groups can merge, an item is added to its one pane, and a window is the merge of its
//! panes. Otherwise it is added to each of its windows.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use npipeline_core::watermark::{EARLIEST, NEVER, Time};
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use super::grid::Grid;
use super::grouping::{Closed, Collector, Span, Store};
use super::table::{Entries, Key, Table, visit_entries};
use super::{Arrival, Refusal};
use crate::object::{Traversal, visit_all};
use crate::stateful::{Loading, Saving};

/// What is the same for all the items of one pane.
struct Place {
    times: Range<Time>,
    tables: RangeInclusive<i64>,
    first_end: Time,
}

pub struct Panes<C: Collector> {
    grid: Option<Grid>,
    shares_panes: bool,
    /// By pane if panes are shared, and otherwise by window.
    tables: BTreeMap<i64, Table<C::Group>>,
    last_place: Place,
    next_window: i64,
    closed_until: Time,
    due: Time,
    closing: Option<(Entries<C::Group>, Option<Span>)>,
}

impl<C: Collector> Panes<C> {
    pub fn new(grid: Option<Grid>, collector: &C) -> Self {
        Self {
            shares_panes: collector.can_merge() && grid.as_ref().is_some_and(|g| g.size > g.step),
            last_place: Place {
                times: if grid.is_some() {
                    0..0
                } else {
                    EARLIEST..NEVER
                },
                tables: 0..=0,
                first_end: NEVER,
            },
            grid,
            tables: BTreeMap::new(),
            next_window: i64::MIN,
            closed_until: EARLIEST,
            due: NEVER,
            closing: None,
        }
    }

    /// Gives an aggregate of everything its one group, which it has even without items.
    pub fn with_group_of_all(mut self, collector: &C, py: Python<'_>) -> PyResult<Self> {
        let key = Key::new(py.None().into_bound(py).into())?;
        let table = self.tables.entry(0).or_default();
        table.insert(key, collector.empty()?);
        Ok(self)
    }

    #[cold]
    fn locate(&mut self, time: Time) -> PyResult<()> {
        if let Some(grid) = &mut self.grid {
            let pane = grid.pane_at(time)?;
            let windows = grid.windows_of(pane);
            self.last_place = Place {
                times: grid.start_of_pane(pane)?..grid.start_of_pane(pane + 1)?,
                first_end: grid.end(*windows.start())?,
                tables: if self.shares_panes {
                    pane..=pane
                } else {
                    windows
                },
            };
        }
        Ok(())
    }

    fn first_window(&self) -> Option<i64> {
        let first = *self.tables.first_key_value()?.0;
        Some(match &self.grid {
            Some(grid) if self.shares_panes => {
                self.next_window.max(*grid.windows_of(first).start())
            }
            _ => first,
        })
    }

    fn find_due(&mut self) -> PyResult<()> {
        self.due = match (self.first_window(), &mut self.grid) {
            (Some(window), Some(grid)) => grid.end(window)?,
            _ => NEVER,
        };
        Ok(())
    }

    fn take_window(&mut self, collector: &C, window: i64) -> PyResult<Table<C::Group>> {
        let Some(grid) = self.grid.as_ref().filter(|_| self.shares_panes) else {
            return Ok(self.tables.remove(&window).unwrap_or_default());
        };
        let (first, mut merged) = (window * grid.step, Table::default());
        let panes = self.tables.range(first..first + grid.size);
        for (key, part) in panes.flat_map(|(_, table)| table.iter()) {
            let slot = match merged.find(key)? {
                Some(slot) => slot,
                None => merged.insert(key.clone(), collector.empty()?),
            };
            collector.merge(merged.value(slot), part)?;
        }
        self.tables = self.tables.split_off(&(first + grid.step));
        Ok(merged)
    }
}

impl<C: Collector> Store<C> for Panes<C> {
    #[inline]
    fn add(&mut self, collector: &C, arrival: Arrival<'_>) -> Result<(), Refusal> {
        if !self.last_place.times.contains(&arrival.time) {
            self.locate(arrival.time)?;
        }
        // Left out of even one of its windows, it would be silently lost there.
        if self.last_place.first_end <= arrival.own_watermark.max(self.closed_until) {
            return Err(Refusal::Late);
        }
        let (first, last) = self.last_place.tables.clone().into_inner();
        for index in first..last + 1 {
            let table = self.tables.entry(index).or_default();
            let added = match table.find(&arrival.key) {
                Ok(Some(slot)) => collector.add(table.value(slot), arrival.port, arrival.item),
                Ok(None) => collector
                    .starting_with(&arrival)
                    .map(|group| _ = table.insert(arrival.key.clone(), group))
                    .map_err(Refusal::Bad),
                Err(error) => Err(Refusal::Bad(error)),
            };
            if added.is_err() && table.extent() == 0 {
                self.tables.remove(&index);
            }
            match added {
                Err(Refusal::Bad(error)) if index > first => return Err(Refusal::Fatal(error)),
                added => added?,
            }
        }
        self.due = self.due.min(self.last_place.first_end);
        Ok(())
    }

    #[inline]
    fn due(&self) -> Time {
        self.due
    }

    fn close_next(&mut self, collector: &C, watermark: Time) -> PyResult<Option<Closed<C::Group>>> {
        loop {
            if let Some((entries, span)) = &mut self.closing {
                if let Some((key, group)) = entries.find_map(|entry| entry) {
                    let (key, span) = (key.object, *span);
                    return Ok(Some(Closed { key, group, span }));
                }
                self.closing = None;
                self.find_due()?;
            }
            let Some(window) = self.first_window().filter(|_| self.due <= watermark) else {
                return Ok(None);
            };
            let span = match &mut self.grid {
                Some(grid) => Some((grid.start(window)?, self.due)),
                None => None,
            };
            self.closing = Some((self.take_window(collector, window)?.into_entries(), span));
            (self.next_window, self.closed_until) = (window + 1, self.due);
        }
    }

    fn snapshot(&self, collector: &C, saving: &mut Saving<'_>) -> PyResult<()> {
        saving.put(self.next_window)?;
        saving.put(self.closed_until)?;
        saving.put(self.tables.len())?;
        self.tables.iter().try_for_each(|(index, table)| {
            saving.put(*index)?;
            table.save(saving, |group, saving| collector.save(group, saving))
        })
    }

    fn restore(&mut self, collector: &C, saved: &mut Loading<'_>) -> PyResult<()> {
        (self.next_window, self.closed_until) = (saved.take()?, saved.take()?);
        self.tables = saved.take_all(|saved| {
            let index: i64 = saved.take()?;
            Ok((index, Table::load(saved, |_, saved| collector.load(saved))?))
        })?;
        self.find_due()
    }

    fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        let each = |group: &C::Group| C::visit_group(group, visit);
        visit_all(self.grid.iter().flat_map(|grid| &grid.instant_of), visit)?;
        if let Some((entries, _)) = &self.closing {
            visit_entries(entries.as_slice(), visit, each)?;
        }
        self.tables
            .values()
            .try_for_each(|table| table.visit(visit, each))
    }
}
