//! Guesses how many ordinary items one item is worth, in what it costs to keep many waiting.

use std::ffi::{c_int, c_void};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::object::Object;

/// A wide dict pushes the others out of the cache.
const KEYS_PER_BULK: usize = 16;
/// New containers that wait grow old, and so bring on full collections of garbage.
const BULK_PER_CONTAINER: usize = 4;
/// A shorter queue than this many make would cost more in switching than it saves.
const MOST_CONTAINERS: usize = 4;
const MOST_VISITS: usize = 64;

pub fn bulk_of(item: &Object) -> usize {
    let keys = item.bind().cast::<PyDict>().map_or(0, |dict| dict.len());
    1 + (keys / KEYS_PER_BULK).max(own_containers(item) * BULK_PER_CONTAINER)
}

#[derive(Default)]
struct Tally {
    visits: usize,
    containers: usize,
}

/// # Safety
/// The object is alive.
unsafe fn is_lone_container(object: *mut ffi::PyObject) -> bool {
    // SAFETY: passed on to the caller.
    unsafe { ffi::Py_REFCNT(object) == 1 && ffi::PyObject_IS_GC(object) != 0 }
}

/// Counts the containers directly inside it that will be freed with it.
fn own_containers(item: &Object) -> usize {
    unsafe extern "C" fn visit(part: *mut ffi::PyObject, tally: *mut c_void) -> c_int {
        // SAFETY: it is the tally below, and a traversal gives live objects.
        let (tally, is_own) = unsafe { (&mut *tally.cast::<Tally>(), is_lone_container(part)) };
        tally.visits += 1;
        tally.containers += usize::from(is_own);
        c_int::from(tally.visits >= MOST_VISITS || tally.containers >= MOST_CONTAINERS)
    }
    let mut tally = Tally::default();
    // SAFETY: the slot is the type's own, and nothing else has the item to change it meanwhile.
    unsafe {
        if is_lone_container(item.as_ptr())
            && let Some(traverse) = (*item.class()).tp_traverse
        {
            traverse(item.as_ptr(), visit, (&raw mut tally).cast());
        }
    }
    tally.containers
}
