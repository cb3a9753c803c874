//! Reads a list as its iterator would, while fetching the items to come into the cache.

use pyo3::gc::PyVisit;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::object::{Object, Traversal};

pub struct ListReader {
    list: Object,
    index: usize,
}

impl ListReader {
    pub fn new(list: Bound<'_, PyList>) -> Self {
        Self {
            list: list.into(),
            index: 0,
        }
    }

    /// The length is read each time, since a step may change the list.
    #[inline(always)]
    pub fn next(&mut self) -> Option<Object> {
        // SAFETY: `new` was given a list.
        let list = unsafe { self.list.bind().cast_unchecked::<PyList>() };
        let index = self.index;
        self.index += 1;
        #[cfg(Py_GIL_DISABLED)]
        return list.get_item(index).ok().map(Object::from);
        #[cfg(not(Py_GIL_DISABLED))]
        {
            prefetch(&list, index + 16);
            // SAFETY: the index is checked, and the GIL keeps the list as it is.
            (index < list.len()).then(|| unsafe { list.get_item_unchecked(index) }.into())
        }
    }

    pub fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        self.list.visit(visit)
    }
}

#[cfg(not(Py_GIL_DISABLED))]
#[inline(always)]
fn prefetch(_list: &Bound<'_, PyList>, _index: usize) {
    #[cfg(target_arch = "x86_64")]
    if _index < _list.len() {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: the index is checked, and a prefetch has no effect that a program can see.
        unsafe {
            let item = pyo3::ffi::PyList_GET_ITEM(_list.as_ptr(), _index as isize);
            _mm_prefetch::<_MM_HINT_T0>(item.cast());
        }
    }
}
