//! Turns a cell's text into a field's value.
//!
//! The rules are Python's `convert`. Only the plainest spelling of the commonest types is also
//! read here, and values that cannot change are remembered by their text.

use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;
use pyo3::ffi;
use pyo3::gc::PyVisit;
use pyo3::prelude::*;
use pyo3::types::{PyDateTime, PyFloat, PyInt, PyString, PyTime};

use super::times::{is_plain_date, is_plain_time, read_naive};
use crate::call::{self, Raised, owned};
use crate::object::{Object, Traversal, visit_all};

/// Longer text is seldom repeated.
const LONGEST_KEY: usize = 31;
const CACHE_SLOTS: usize = 1024;
/// How many values a cache lets pass, once as many in a row as it has slots were new.
const REST: usize = 32 * CACHE_SLOTS;

/// The text, padded with zeros, and then its length.
type Key = [u8; LONGEST_KEY + 1];

/// Values by their text. A newcomer replaces whatever is in its slot, so memory stays flat.
#[derive(Default)]
struct Cache {
    slots: Vec<Option<(Key, Object)>>,
    hasher: DefaultHashBuilder,
    misses: usize,
}

impl Cache {
    #[inline(always)]
    fn get_or(
        &mut self,
        text: &[u8],
        make: impl FnOnce() -> Result<Object, Raised>,
    ) -> Result<Object, Raised> {
        self.misses = (self.misses + 1) % REST;
        if text.len() > LONGEST_KEY || self.misses > CACHE_SLOTS {
            return make();
        }
        if self.slots.is_empty() {
            self.slots.resize_with(CACHE_SLOTS, || None);
        }
        let slot = &mut self.slots[self.hasher.hash_one(text) as usize % CACHE_SLOTS];
        if let Some((key, value)) = slot
            && usize::from(key[LONGEST_KEY]) == text.len()
            && key.iter().zip(text).all(|(left, right)| left == right)
        {
            self.misses = 0;
            return Ok(value.clone());
        }
        let value = make()?;
        let mut key = Key::default();
        key[..text.len()].copy_from_slice(text);
        key[LONGEST_KEY] = text.len() as u8;
        *slot = Some((key, value.clone()));
        Ok(value)
    }
}

enum Shortcut {
    /// Any text but the empty one is itself.
    Text,
    Int,
    Float,
    Iso {
        from_iso_format: Object,
        is_plain: fn(&[u8]) -> bool,
        is_datetime: bool,
    },
    None,
}

pub struct Column {
    /// Where it is in a row, or `None` if the file lacks it and `convert` is its constant value.
    pub index: Option<usize>,
    shortcut: Shortcut,
    convert: Object,
    cache: Cache,
}

impl Column {
    /// `shortcut` is `str`, `int`, `float`, `datetime`, `date`, `time` or `None`.
    pub fn new(index: Option<usize>, shortcut: Option<Object>, convert: Object) -> PyResult<Self> {
        let py = convert.py();
        let shortcut = match shortcut {
            Some(class) if class.bind().is(py.get_type::<PyString>()) => Shortcut::Text,
            Some(class) if class.bind().is(py.get_type::<PyInt>()) => Shortcut::Int,
            Some(class) if class.bind().is(py.get_type::<PyFloat>()) => Shortcut::Float,
            Some(class) => Shortcut::Iso {
                from_iso_format: class.bind().getattr("fromisoformat")?.into(),
                is_plain: if class.bind().is(py.get_type::<PyTime>()) {
                    is_plain_time
                } else {
                    is_plain_date
                },
                is_datetime: class.bind().is(py.get_type::<PyDateTime>()),
            },
            None => Shortcut::None,
        };
        Ok(Self {
            index,
            shortcut,
            convert,
            cache: Cache::default(),
        })
    }

    pub fn constant(&self) -> Object {
        self.convert.clone()
    }

    #[inline(always)]
    pub fn read(&mut self, text: &[u8]) -> Result<Object, Raised> {
        let py = self.convert.py();
        match self.shortcut {
            Shortcut::Text if !text.is_empty() => {
                return self.cache.get_or(text, || new_string(text, py));
            }
            Shortcut::Int => {
                if let Some(number) = plain_int(text) {
                    return Ok(PyInt::new(py, number).into());
                }
            }
            Shortcut::Float => {
                if let Some(number) = plain_float(text) {
                    return Ok(PyFloat::new(py, number).into());
                }
            }
            Shortcut::Iso {
                is_datetime: true, ..
            } => {
                if let Some(moment) = read_naive(py, text) {
                    return Ok(moment.into());
                }
            }
            Shortcut::Text | Shortcut::Iso { .. } | Shortcut::None => {}
        }
        self.cache.get_or(text, || {
            let arguments = [new_string(text, py)?];
            if let Shortcut::Iso {
                from_iso_format,
                is_plain,
                ..
            } = &self.shortcut
                && is_plain(text)
                && let Ok(value) = call::call(from_iso_format, &arguments).map_err(PyErr::from)
            {
                return Ok(value);
            }
            call::call(&self.convert, &arguments)
        })
    }

    pub fn visit(&self, visit: PyVisit<'_>) -> Traversal {
        self.convert.visit(visit)?;
        if let Shortcut::Iso {
            from_iso_format, ..
        } = &self.shortcut
        {
            from_iso_format.visit(visit)?;
        }
        visit_all(
            self.cache.slots.iter().flatten().map(|(_, value)| value),
            visit,
        )
    }
}

#[inline]
pub fn new_string(text: &[u8], _py: Python<'_>) -> Result<Object, Raised> {
    // SAFETY: the pointer and length are a slice's, and the call checks the encoding.
    unsafe {
        owned(ffi::PyUnicode_FromStringAndSize(
            text.as_ptr().cast(),
            text.len() as isize,
        ))
    }
}

#[inline(always)]
fn plain_int(text: &[u8]) -> Option<i64> {
    let (sign, digits) = text
        .strip_prefix(b"-")
        .map_or((1, text), |digits| (-1, digits));
    // Eighteen digits cannot overflow.
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    let add = |number: i64, digit: &u8| {
        digit
            .is_ascii_digit()
            .then(|| number * 10 + i64::from(digit - b'0'))
    };
    Some(sign * digits.iter().try_fold(0, add)?)
}

#[inline]
fn plain_float(text: &[u8]) -> Option<f64> {
    let number: f64 = std::str::from_utf8(text).ok()?.parse().ok()?;
    number.is_finite().then_some(number)
}
