//! Gives a rule its items with their keys and times, and the watermark.

use std::time::{Duration, Instant};

use npipeline_core::marker::{Barrier, Marker};
use npipeline_core::operator::{Event, Operator, Ports, Step};
use npipeline_core::pacing::Pacing;
use npipeline_core::watermark::{EARLIEST, NEVER, Time, Watermarks};
use pyo3::gc::PyVisit;
use pyo3::prelude::*;

use super::table::Key;
use super::time::TimeReader;
use super::{Arrival, Progress, Refusal, Rule, Stateful, rejection};
use crate::clock::EPOCH;
use crate::object::{Object, Traversal};
use crate::selector::Path;
use crate::stateful::{Loading, Saving};

/// How long the input that is behind may be silent before the other is read again.
const PACING_PATIENCE: Duration = Duration::from_millis(10);

/// What all keyed operators are told. A list has a selector for each input.
#[derive(FromPyObject)]
pub struct Keying<'py> {
    /// Empty if all items have the key `None`.
    pub keys: Vec<Bound<'py, PyAny>>,
    /// Empty unless it goes by event time.
    times: Vec<Bound<'py, PyAny>>,
    /// If it goes by arrival: the wall time at which the run's clock read zero.
    wall_at_zero: Option<Time>,
    lateness: Option<Time>,
    idle: Option<Time>,
    /// Set if two inputs are to be paced.
    reach: Option<Time>,
    is_naive: Option<bool>,
    timekeeper: Object,
    /// Set if it is to show its watermark whenever that passes a multiple of this.
    shows_every: Option<Time>,
    /// Each item stands for many, and so must not be set aside.
    takes_parts: bool,
}

/// While origins are held back for a barrier, the clock that makes them idle stands still.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hold {
    Off,
    On,
    /// The barrier is about to leave, and the stage to stop for it.
    Ending,
}

pub struct Keyed<R> {
    rule: R,
    keys: Vec<Path>,
    times: Vec<Path>,
    reader: TimeReader,
    watermarks: Watermarks,
    pacing: Option<Pacing>,
    pacing_deadline: Option<Instant>,
    by_arrival: bool,
    /// Added to the run's clock. For `idle`, it leaves out the time before the first read and
    /// that spent downstream, when no origin could have been heard.
    clock_offset: Time,
    now: Time,
    reads_clock: bool,
    wants_clock: bool,
    was_away: bool,
    hold: Hold,
    item: Option<(usize, Object)>,
    open_ports: Vec<bool>,
    has_ended: bool,
    shows_every: Option<Time>,
    shows_at: Time,
    takes_parts: bool,
}

impl<R: Rule> Keyed<R> {
    pub fn new(rule: R, keying: Keying<'_>, py: Python<'_>) -> PyResult<Self> {
        let paths = |each: Vec<_>| each.into_iter().map(Path::new).collect::<PyResult<_>>();
        Ok(Self {
            rule,
            open_ports: vec![true; keying.keys.len().max(1)],
            keys: paths(keying.keys)?,
            times: paths(keying.times)?,
            reader: TimeReader::new(keying.timekeeper, keying.is_naive, py)?,
            watermarks: Watermarks::new(keying.lateness, keying.idle),
            pacing: keying.reach.map(Pacing::new),
            pacing_deadline: None,
            by_arrival: keying.wall_at_zero.is_some(),
            clock_offset: keying.wall_at_zero.unwrap_or(0),
            now: 0,
            reads_clock: keying.wall_at_zero.is_some() || keying.idle.is_some(),
            wants_clock: keying.wall_at_zero.is_some(),
            was_away: keying.idle.is_some(),
            hold: Hold::Off,
            item: None,
            has_ended: false,
            shows_every: keying.shows_every,
            shows_at: EARLIEST + 1,
            takes_parts: keying.takes_parts,
        })
    }

    #[inline(always)]
    fn progress(&self) -> Progress {
        let watermark = if self.has_ended {
            NEVER
        } else if self.by_arrival {
            self.now
        } else {
            self.watermarks.least()
        };
        Progress {
            watermark,
            is_naive: self.reader.is_naive == Some(true),
        }
    }

    #[inline(always)]
    fn place(&mut self, port: usize, item: &Object) -> Result<Time, Refusal> {
        let time = match self.times.get(port) {
            Some(selector) => self.reader.read(&selector.read(item)?)?,
            None => self.now,
        };
        let key = match self.keys.get(port) {
            Some(selector) => selector.read(item)?,
            None => item.py().None().into_bound(item.py()).into(),
        };
        let arrival = Arrival {
            port,
            item,
            key: Key::new(key)?,
            time,
            own_watermark: self.watermarks.own(),
        };
        match self.rule.add(arrival) {
            Ok(()) => Ok(time),
            Err(Refusal::Late) => Err(self.reader.late(time, self.watermarks.own_newest()).into()),
            Err(refusal) => Err(refusal),
        }
    }

    #[inline(always)]
    fn add(&mut self, port: usize, item: Object) -> Option<Step<Object>> {
        let placed = self.place(port, &item);
        if !self.times.is_empty() {
            let time = *placed.as_ref().unwrap_or(&EARLIEST);
            self.watermarks.observe(time);
            if let Some(pacing) = &mut self.pacing {
                pacing.observe(port, time);
            }
        }
        match placed.err()? {
            Refusal::Bad(error) if !self.takes_parts => Some(rejection(item, error, false)),
            Refusal::Bad(error) | Refusal::Fatal(error) => {
                Some(Step::Fail(Object::from_error(item.py(), error)))
            }
            Refusal::Late => unreachable!("it has been given its error"),
        }
    }

    #[inline(always)]
    fn leaving(&mut self, step: Step<Object>) -> Step<Object> {
        self.was_away = self.reads_clock && !self.by_arrival;
        step
    }

    fn tick(&mut self, instant: Instant) {
        if let Some(pacing) = &mut self.pacing {
            self.pacing_deadline = None;
            return pacing.check_for_silence();
        }
        let clock = instant.saturating_duration_since(*EPOCH).as_micros() as Time;
        if std::mem::take(&mut self.was_away) {
            self.clock_offset = self.now - clock;
        }
        (self.now, self.wants_clock) = (self.now.max(clock + self.clock_offset), false);
        self.watermarks.tick(self.now);
    }

    #[cold]
    fn mark(&mut self, marker: Marker) {
        self.watermarks.mark(marker);
        if marker == Marker::Barrier(Barrier::Flush) {
            self.rule.flush();
        }
        let hold = match marker {
            _ if !self.reads_clock || self.by_arrival => return,
            Marker::Hold => Hold::On,
            Marker::Barrier(_) => Hold::Ending,
            _ => return,
        };
        // The time until now counts, unless it was held already.
        (self.was_away, self.wants_clock) = (self.hold == Hold::On, true);
        self.hold = hold;
    }

    /// All that the watermark closes has been emitted.
    #[inline(never)]
    fn watermark_to_show(&mut self, every: Time) -> Option<Time> {
        let watermark = self.progress().watermark;
        if watermark < self.shows_at {
            return None;
        }
        self.shows_at = (watermark.div_euclid(every) + 1).saturating_mul(every);
        Some(watermark)
    }

    #[inline(always)]
    fn wait(&mut self) -> Step<Object> {
        let ports = self.pacing.as_ref().map_or(Ports::All, Pacing::ports);
        let until = if ports != Ports::All {
            let deadline = || Instant::now() + PACING_PATIENCE;
            Some(*self.pacing_deadline.get_or_insert_with(deadline))
        } else if self.reads_clock {
            self.wake_at()
        } else {
            self.pacing_deadline = None;
            None
        };
        Step::Wait { ports, until }
    }

    fn wake_at(&mut self) -> Option<Instant> {
        if self.hold != Hold::Off {
            if self.hold == Hold::Ending {
                (self.hold, self.was_away) = (Hold::Off, true);
            }
            return None;
        }
        let due = self.rule.due();
        let time = match self.by_arrival {
            true => (due != NEVER).then_some(due)?,
            false => self.watermarks.wake_at(due)?,
        };
        let clock = time.saturating_sub(self.clock_offset).max(0);
        EPOCH.checked_add(Duration::from_micros(clock as u64))
    }
}

impl<R: Rule> Operator<Object> for Keyed<R> {
    const STARTS_ORIGIN: bool = R::STARTS_ORIGIN;

    #[inline(always)]
    fn accept(&mut self, port: usize, event: Event<Object>) {
        // Without several inputs, the port is whatever an earlier node left there.
        let port = port.min(self.open_ports.len() - 1);
        match event {
            Event::Item(item) => {
                self.item = Some((port, item));
                self.wants_clock = self.reads_clock && self.hold == Hold::Off;
            }
            Event::Marker(marker) => self.mark(marker),
            Event::Time(instant) => self.tick(instant),
            Event::Reply(_, reply) => self.rule.reply(reply),
            Event::End => {
                self.pacing = None;
                if std::mem::take(&mut self.open_ports[port]) {
                    self.rule.end(port);
                }
                self.has_ended = !self.open_ports.contains(&true);
            }
        }
    }

    #[inline(always)]
    fn next(&mut self) -> Step<Object> {
        if self.wants_clock {
            return Step::Clock;
        }
        loop {
            // By arrival, what has expired must go before the new item is added.
            if self.item.is_none() || self.by_arrival {
                match self.rule.next(self.progress()) {
                    // Built anew: copying a whole step stalls until its fields have been stored.
                    Some(Step::Emit(port, item)) => return self.leaving(Step::Emit(port, item)),
                    Some(step) => return self.leaving(step),
                    None => {}
                }
            }
            let Some((port, item)) = self.item.take() else {
                break;
            };
            if let Some(step) = self.add(port, item) {
                return self.leaving(step);
            }
        }
        match (self.has_ended, self.was_away) {
            (true, _) => Step::Done,
            (false, true) => Step::Clock,
            (false, false) => match self
                .shows_every
                .and_then(|every| self.watermark_to_show(every))
            {
                Some(watermark) => Step::Mark(Marker::Shown(watermark)),
                None => self.wait(),
            },
        }
    }

    #[inline(always)]
    fn watermark(&self) -> Option<Time> {
        (!self.times.is_empty()).then(|| self.progress().watermark)
    }

    fn held<'a>(&'a self) -> impl Iterator<Item = &'a Object>
    where
        Object: 'a,
    {
        self.item.iter().map(|(_, item)| item)
    }
}

impl<R: Rule> Stateful for Keyed<R> {
    fn snapshot(&self, saving: &mut Saving<'_>) -> PyResult<()> {
        saving.put(self.watermarks.snapshot())?;
        saving.put(self.reader.is_naive)?;
        saving.put(if self.by_arrival { self.now } else { 0 })?;
        self.rule.snapshot(saving)
    }

    fn restore(&mut self, saved: &mut Loading<'_>) -> PyResult<()> {
        self.watermarks.restore(&saved.take::<Vec<_>>()?);
        self.reader.is_naive = saved.take()?;
        // Time by arrival must not run backwards, whatever was done to the system's clock.
        self.now = saved.take()?;
        self.rule.restore(saved)
    }

    fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        let mut selectors = self.keys.iter().chain(&self.times);
        selectors.try_for_each(|selector| selector.visit(visit))?;
        self.reader.visit(visit)?;
        self.rule.visit(visit)
    }
}
