//! A sorted sequence that is cheap when short, and takes an insertion anywhere when long.

use std::collections::VecDeque;

const LONGEST_CHUNK: usize = 512;

/// A place in a timeline, until that changes. It is a chunk, and an index that may be its length.
#[derive(Clone, Copy)]
pub struct Cursor(usize, usize);

/// The caller keeps it in order. No chunk is empty.
pub struct Timeline<V>(VecDeque<VecDeque<V>>);

impl<V> Default for Timeline<V> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<V> FromIterator<V> for Timeline<V> {
    fn from_iter<I: IntoIterator<Item = V>>(values: I) -> Self {
        let mut timeline = Self::default();
        for value in values {
            timeline.insert(timeline.seek(|_| true), value);
        }
        timeline
    }
}

impl<V> Timeline<V> {
    /// The place of the first value that is not before.
    #[inline]
    pub fn seek(&self, is_before: impl Fn(&V) -> bool) -> Cursor {
        let Some(last) = self.0.len().checked_sub(1) else {
            return Cursor(0, 0);
        };
        let is_all_before = |chunk: &VecDeque<V>| chunk.back().is_some_and(&is_before);
        let chunk = self.0.partition_point(is_all_before).min(last);
        Cursor(chunk, self.0[chunk].partition_point(is_before))
    }

    #[inline]
    pub fn get_mut(&mut self, Cursor(chunk, index): Cursor) -> Option<&mut V> {
        self.0.get_mut(chunk)?.get_mut(index)
    }

    /// The place after a value's.
    #[inline]
    pub fn after(&self, Cursor(chunk, index): Cursor) -> Cursor {
        match self.0.get(chunk) {
            Some(values) if index + 1 == values.len() => Cursor(chunk + 1, 0),
            _ => Cursor(chunk, index + 1),
        }
    }

    /// The place must be from `seek`.
    #[inline]
    pub fn insert(&mut self, Cursor(chunk, index): Cursor, value: V) {
        let Some(values) = self.0.get_mut(chunk) else {
            self.0.reserve_exact(1);
            return self.0.push_back(VecDeque::from([value]));
        };
        values.insert(index, value);
        if values.len() > LONGEST_CHUNK {
            let later = values.split_off(LONGEST_CHUNK / 2);
            self.0.insert(chunk + 1, later);
        }
    }

    /// The places before this one stay as they are.
    pub fn remove(&mut self, Cursor(chunk, index): Cursor) -> Option<V> {
        let value = self.0.get_mut(chunk)?.remove(index);
        if self.0[chunk].is_empty() {
            self.0.remove(chunk);
        }
        value
    }

    pub fn pop_front(&mut self) -> Option<V> {
        self.remove(Cursor(0, 0))
    }

    #[inline]
    pub fn front(&self) -> Option<&V> {
        self.0.front()?.front()
    }

    pub fn iter(&self) -> impl Iterator<Item = &V> {
        self.0.iter().flatten()
    }
}
