//! Groups each key's items into sessions, which end a gap after their last item.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use npipeline_core::timeline::Timeline;
use npipeline_core::watermark::{EARLIEST, NEVER, Time};
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use super::grouping::{Closed, Collector, Store};
use super::table::Table;
use super::{Arrival, Refusal};
use crate::object::Traversal;
use crate::stateful::{Loading, Saving};

struct Session<G> {
    start: Time,
    end: Time,
    group: G,
}

struct History<G> {
    /// In order, and apart.
    open: Timeline<Session<G>>,
    /// An item before this would belong to a session that has been emitted.
    closed_until: Time,
    /// The time of its one valid entry in the agenda.
    due: Time,
}

impl<G> History<G> {
    fn new(open: Timeline<Session<G>>, closed_until: Time) -> Self {
        Self {
            open,
            closed_until,
            due: NEVER,
        }
    }
}

pub struct Sessions<C: Collector> {
    gap: Time,
    keys: Table<History<C::Group>>,
    /// When to look at a slot. A session that has grown since is only entered again.
    agenda: BinaryHeap<Reverse<(Time, usize)>>,
    closed_until: Time,
    /// The latest `closed_until` of any key that is no longer kept.
    forgotten_until: Time,
}

impl<C: Collector> Sessions<C> {
    pub fn new(gap: Time) -> Self {
        Self {
            gap,
            keys: Table::default(),
            agenda: BinaryHeap::new(),
            closed_until: EARLIEST,
            forgotten_until: EARLIEST,
        }
    }

    /// A key without sessions is kept while an item could reach back into its last.
    fn next_event(&self, slot: usize) -> Time {
        let (_, history) = self.keys.entry(slot);
        let forget_at = history.closed_until.saturating_add(self.gap);
        history.open.front().map_or(forget_at, |first| first.end)
    }

    #[inline]
    fn schedule(&mut self, slot: usize) {
        let (due, history) = (self.next_event(slot), self.keys.value(slot));
        if due < history.due {
            history.due = due;
            self.agenda.push(Reverse((due, slot)));
        }
    }
}

impl<C: Collector> Store<C> for Sessions<C> {
    #[inline]
    fn add(&mut self, collector: &C, arrival: Arrival<'_>) -> Result<(), Refusal> {
        let (start, end) = (arrival.time, arrival.time + self.gap);
        let watermark = arrival.own_watermark.max(self.closed_until);
        let alone = || {
            let group = collector.starting_with(&arrival);
            group.map(|group| Session { start, end, group })
        };
        let Some(slot) = self.keys.find(&arrival.key)? else {
            if end <= watermark || start < self.forgotten_until {
                return Err(Refusal::Late);
            }
            let open = Timeline::from_iter([alone()?]);
            let history = History::new(open, self.forgotten_until);
            let slot = self.keys.insert(arrival.key, history);
            self.schedule(slot);
            return Ok(());
        };
        let History {
            open, closed_until, ..
        } = self.keys.value(slot);
        // No session is shorter than the gap, so an item touches at most two.
        let place = open.seek(|session| session.end <= start);
        let following = open.after(place);
        let bridges = open
            .get_mut(following)
            .is_some_and(|later| later.start < end);
        let touched = open.get_mut(place).filter(|session| session.start < end);
        // A session that this origin has closed may still be here, if another origin is slow.
        if touched.as_ref().map_or(end, |session| session.end) <= watermark || start < *closed_until
        {
            return Err(Refusal::Late);
        }
        match touched {
            Some(session) => {
                collector.add(&mut session.group, arrival.port, arrival.item)?;
                (session.start, session.end) = (session.start.min(start), session.end.max(end));
            }
            None => open.insert(place, alone()?),
        }
        if bridges
            && let Some(later) = open.remove(following)
            && let Some(session) = open.get_mut(place)
        {
            session.end = later.end;
            let merged = collector.absorb(&mut session.group, later.group);
            merged.map_err(Refusal::Fatal)?;
        }
        self.schedule(slot);
        Ok(())
    }

    #[inline]
    fn due(&self) -> Time {
        self.agenda.peek().map_or(NEVER, |Reverse((due, _))| *due)
    }

    fn close_next(&mut self, _: &C, watermark: Time) -> PyResult<Option<Closed<C::Group>>> {
        while self.due() <= watermark
            && let Some(Reverse((due, slot))) = self.agenda.pop()
        {
            let Some(history) = self.keys.get_mut(slot).filter(|each| each.due == due) else {
                continue;
            };
            history.due = NEVER;
            if self.next_event(slot) > due {
                self.schedule(slot);
                continue;
            }
            let history = self.keys.value(slot);
            let Some(Session { start, end, group }) = history.open.pop_front() else {
                self.forgotten_until = self.forgotten_until.max(history.closed_until);
                self.keys.remove(slot);
                continue;
            };
            (history.closed_until, self.closed_until) = (end, end);
            self.schedule(slot);
            let (key, span) = (self.keys.entry(slot).0.object.clone(), Some((start, end)));
            return Ok(Some(Closed { key, group, span }));
        }
        Ok(None)
    }

    fn snapshot(&self, collector: &C, saving: &mut Saving<'_>) -> PyResult<()> {
        saving.put(self.closed_until)?;
        saving.put(self.forgotten_until)?;
        self.keys.save(saving, |history, saving| {
            saving.put(history.closed_until)?;
            saving.put(history.open.iter().count())?;
            history.open.iter().try_for_each(|session| {
                saving.put(session.start)?;
                saving.put(session.end)?;
                collector.save(&session.group, saving)
            })
        })
    }

    fn restore(&mut self, collector: &C, saved: &mut Loading<'_>) -> PyResult<()> {
        (self.closed_until, self.forgotten_until) = (saved.take()?, saved.take()?);
        let mut slots = Vec::new();
        self.keys = Table::load(saved, |slot, saved| {
            slots.push(slot);
            let closed_until = saved.take()?;
            let open = saved.take_all(|saved| {
                let (start, end, group) = (saved.take()?, saved.take()?, collector.load(saved)?);
                Ok(Session { start, end, group })
            })?;
            Ok(History::new(open, closed_until))
        })?;
        slots.into_iter().for_each(|slot| self.schedule(slot));
        Ok(())
    }

    fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        self.keys.visit(visit, |history| {
            let mut sessions = history.open.iter();
            sessions.try_for_each(|each| C::visit_group(&each.group, visit))
        })
    }
}
