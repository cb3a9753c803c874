//! A join's outputs, and its groups when it has windows.

use std::collections::VecDeque;

use npipeline_core::operator::Step;
use pyo3::gc::PyVisit;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;

use super::grouping::{Closed, Collector};
use super::{Refusal, rejection, to_object};
use crate::call::call;
use crate::object::{Object, Traversal, visit_all};
use crate::stateful::{Loading, Saving};

/// The left and the right rows of one key.
pub type Sides = [SmallVec<[Object; 1]>; 2];

#[derive(FromPyObject)]
pub struct Pairing {
    /// For each side, whether its rows without a match are wanted.
    keeps_unmatched: [bool; 2],
    /// Makes the output of a match, of a left row alone and of a right row alone. By default it
    /// is a pair.
    makers: [Option<Object>; 3],
}

pub struct Pairs {
    pairing: Pairing,
    waiting: VecDeque<[Option<Object>; 2]>,
    /// A closed group, and how many of its pairs have been given.
    crossing: Option<(Sides, usize)>,
}

/// As SQL's `NULL`, a key that is or holds `None` equals nothing.
#[inline(always)]
pub fn can_match(key: &Object) -> bool {
    fn can_all_match(parts: &Bound<'_, PyTuple>) -> bool {
        parts.iter().all(|part| can_match(&part.into()))
    }
    match key.bind().cast::<PyTuple>() {
        Ok(parts) => can_all_match(&parts),
        Err(_) => !key.bind().is_none(),
    }
}

impl Pairs {
    pub fn new(pairing: Pairing) -> Self {
        Self {
            pairing,
            waiting: VecDeque::new(),
            crossing: None,
        }
    }

    #[inline(always)]
    pub fn matched(&mut self, port: usize, row: &Object, other: &Object) {
        let (left, right) = if port == 0 {
            (row, other)
        } else {
            (other, row)
        };
        self.waiting
            .push_back([Some(left.clone()), Some(right.clone())]);
    }

    #[inline(always)]
    pub fn unmatched(&mut self, port: usize, row: Object) {
        if self.pairing.keeps_unmatched[port] {
            let mut pair = [Some(row), None];
            pair.swap(0, port);
            self.waiting.push_back(pair);
        }
    }

    #[inline(always)]
    fn output(&self, left: Option<Object>, right: Option<Object>) -> Step<Object> {
        // SAFETY: a pair holds an `Object`, which is handled only while attached.
        let py = unsafe { Python::assume_attached() };
        let maker = match (&left, &right) {
            (Some(_), Some(_)) => &self.pairing.makers[0],
            (Some(_), None) => &self.pairing.makers[1],
            (None, _) => &self.pairing.makers[2],
        };
        let Some(maker) = maker else {
            return match to_object((left, right), py) {
                Ok(pair) => Step::Emit(0, pair),
                Err(error) => Step::Fail(error.into()),
            };
        };
        let arguments: SmallVec<[Object; 2]> = left.iter().chain(&right).cloned().collect();
        match call(maker, &arguments).map_err(PyErr::from) {
            Ok(output) => Step::Emit(0, output),
            Err(error) => match to_object((left, right), py) {
                Ok(pair) => rejection(pair, error, true),
                Err(error) => Step::Fail(error.into()),
            },
        }
    }
}

impl Collector for Pairs {
    type Group = Sides;

    fn empty(&self) -> PyResult<Sides> {
        Ok(Sides::default())
    }

    #[inline(always)]
    fn add(&self, group: &mut Sides, port: usize, item: &Object) -> Result<(), Refusal> {
        group[port].push(item.clone());
        Ok(())
    }

    fn can_merge(&self) -> bool {
        true
    }

    fn merge(&self, group: &mut Sides, other: &Sides) -> PyResult<()> {
        for (rows, more) in group.iter_mut().zip(other) {
            rows.extend(more.iter().cloned());
        }
        Ok(())
    }

    fn absorb(&self, group: &mut Sides, other: Sides) -> PyResult<()> {
        for (rows, mut more) in group.iter_mut().zip(other) {
            if rows.len() < more.len() {
                std::mem::swap(rows, &mut more);
            }
            rows.append(&mut more);
        }
        Ok(())
    }

    fn close(&mut self, closed: Closed<Sides>, _is_naive: bool) -> Option<Step<Object>> {
        if can_match(&closed.key) && closed.group.iter().all(|rows| !rows.is_empty()) {
            self.crossing = Some((closed.group, 0));
        } else {
            for (port, rows) in closed.group.into_iter().enumerate() {
                rows.into_iter().for_each(|row| self.unmatched(port, row));
            }
        }
        self.next()
    }

    #[inline(always)]
    fn next(&mut self) -> Option<Step<Object>> {
        let (left, right) = match self.waiting.pop_front() {
            Some([left, right]) => (left, right),
            None => {
                let ([left, right], done) = self.crossing.as_mut()?;
                let Some(row) = left.get(*done / right.len()) else {
                    self.crossing = None;
                    return None;
                };
                let other = &right[*done % right.len()];
                *done += 1;
                (Some(row.clone()), Some(other.clone()))
            }
        };
        Some(self.output(left, right))
    }

    fn save(&self, group: &Sides, saving: &mut Saving<'_>) -> PyResult<()> {
        group.iter().try_for_each(|rows| saving.put_all(rows))
    }

    fn load(&self, saved: &mut Loading<'_>) -> PyResult<Sides> {
        Ok([
            saved.take_all(Loading::take)?,
            saved.take_all(Loading::take)?,
        ])
    }

    fn visit_group(group: &Sides, visit: PyVisit<'_>) -> Traversal {
        visit_all(group.iter().flatten(), visit)
    }

    fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        visit_all(self.pairing.makers.iter().flatten(), visit)?;
        visit_all(self.waiting.iter().flatten().flatten(), visit)?;
        visit_all(
            self.crossing.iter().flat_map(|(sides, _)| sides).flatten(),
            visit,
        )
    }
}
