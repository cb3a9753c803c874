//! A hash table by Python's hashing and equality, whose entries keep their slot.

use hashbrown::{HashSet, HashTable};
use pyo3::ffi;
use pyo3::gc::PyVisit;
use pyo3::prelude::*;
use pyo3::types::PyFloat;

use crate::call;
use crate::object::{Object, Traversal};
use crate::stateful::{Loading, Saving};

#[derive(Clone)]
pub struct Key {
    pub object: Object,
    hash: u64,
}

impl Key {
    #[inline]
    pub fn new(mut object: Object) -> PyResult<Self> {
        if object
            .bind()
            .cast_exact::<PyFloat>()
            .is_ok_and(|float| float.value().is_nan())
        {
            object = the_nan(object.py())?;
        }
        // An integer is its own hash, and the table needs all the bits to vary.
        let product = u128::from(call::hash(&object)? as u64) * 0x9e37_79b9_7f4a_7c15;
        let hash = (product >> 64) as u64 ^ product as u64;
        Ok(Self { object, hash })
    }
}

/// As in SQL, every NaN is one key. To Python each is its own, and a copy is another.
#[cold]
fn the_nan(py: Python<'_>) -> PyResult<Object> {
    Ok(py.import("math")?.getattr("nan")?.into())
}

pub struct Table<V> {
    index: HashTable<u32>,
    /// In the order of insertion, as long as none is removed.
    slots: Vec<Option<(Key, V)>>,
    free: Vec<u32>,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self {
            index: HashTable::new(),
            slots: Vec::new(),
            free: Vec::new(),
        }
    }
}

fn occupant<V>(slots: &[Option<(Key, V)>], slot: usize) -> &(Key, V) {
    slots[slot].as_ref().expect("the slot is in use")
}

fn hasher<V>(slots: &[Option<(Key, V)>]) -> impl Fn(&u32) -> u64 {
    |slot| occupant(slots, *slot as usize).0.hash
}

impl<V> Table<V> {
    #[inline]
    pub fn find(&self, key: &Key) -> PyResult<Option<usize>> {
        for slot in self.index.iter_hash(key.hash) {
            let (other, _) = occupant(&self.slots, *slot as usize);
            if other.object.as_ptr() == key.object.as_ptr()
                || (other.hash == key.hash
                    && call::compare(&other.object, &key.object, ffi::Py_EQ)?)
            {
                return Ok(Some(*slot as usize));
            }
        }
        Ok(None)
    }

    /// Adds a key that is not there, and gives its slot.
    #[inline]
    pub fn insert(&mut self, key: Key, value: V) -> usize {
        if self.index.len() == self.index.capacity() {
            self.reindex();
        }
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            u32::try_from(self.slots.len() - 1).expect("fewer keys than fit in memory")
        });
        self.index
            .insert_unique(key.hash, slot, hasher(&self.slots));
        self.slots[slot as usize] = Some((key, value));
        slot as usize
    }

    /// Left to grow by itself, the index would read the slots in no order, and miss the cache.
    #[cold]
    fn reindex(&mut self) {
        // Room for as many as there are slots pays for walking them, however many are free.
        let room = (self.index.len() * 2).max(self.slots.len()).max(1);
        self.index = HashTable::with_capacity(room);
        for (slot, entry) in (0..).zip(&self.slots) {
            if let Some((key, _)) = entry {
                self.index
                    .insert_unique(key.hash, slot, hasher(&self.slots));
            }
        }
    }

    pub fn remove(&mut self, slot: usize) -> (Key, V) {
        let (key, value) = self.slots[slot].take().expect("the slot is in use");
        if let Ok(entry) = self
            .index
            .find_entry(key.hash, |other| *other as usize == slot)
        {
            entry.remove();
        }
        self.free.push(slot as u32);
        (key, value)
    }

    #[inline]
    pub fn value(&mut self, slot: usize) -> &mut V {
        self.get_mut(slot).expect("the slot is in use")
    }

    #[inline]
    pub fn get_mut(&mut self, slot: usize) -> Option<&mut V> {
        Some(&mut self.slots.get_mut(slot)?.as_mut()?.1)
    }

    pub fn entry(&self, slot: usize) -> &(Key, V) {
        occupant(&self.slots, slot)
    }

    /// One more than the highest slot.
    pub fn extent(&self) -> usize {
        self.slots.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Key, V)> {
        self.slots.iter().flatten()
    }

    pub fn into_entries(self) -> Entries<V> {
        self.slots.into_iter()
    }

    /// Entries keep their slots, which decide the order of outputs that are due together.
    pub fn save<'py>(
        &self,
        saving: &mut Saving<'py>,
        each: impl Fn(&V, &mut Saving<'py>) -> PyResult<()>,
    ) -> PyResult<()> {
        saving.put(self.slots.len())?;
        saving.put(&self.free)?;
        self.iter().try_for_each(|(key, value)| {
            saving.put(key.object.clone())?;
            each(value, saving)
        })
    }

    /// `each` is given the slot of the value that it takes.
    pub fn load<'py>(
        saved: &mut Loading<'py>,
        mut each: impl FnMut(usize, &mut Loading<'py>) -> PyResult<V>,
    ) -> PyResult<Self> {
        let (extent, free): (usize, Vec<u32>) = (saved.take()?, saved.take()?);
        let mut table = Self {
            index: HashTable::with_capacity(extent),
            slots: Vec::with_capacity(extent),
            free: Vec::new(),
        };
        let holes: HashSet<u32> = free.iter().copied().collect();
        for slot in 0..extent {
            if holes.contains(&(slot as u32)) {
                table.slots.push(None);
            } else {
                table.insert(Key::new(saved.take()?)?, each(slot, saved)?);
            }
        }
        Ok(Self { free, ..table })
    }

    pub fn visit(&self, visit: PyVisit<'_>, each: impl Fn(&V) -> Traversal) -> Traversal {
        visit_entries(&self.slots, visit, each)
    }
}

pub type Entries<V> = std::vec::IntoIter<Option<(Key, V)>>;

pub fn visit_entries<V>(
    entries: &[Option<(Key, V)>],
    visit: PyVisit<'_>,
    each: impl Fn(&V) -> Traversal,
) -> Traversal {
    entries.iter().flatten().try_for_each(|(key, value)| {
        key.object.visit(visit)?;
        each(value)
    })
}
